// schedc._core: the compiler, the simulator and the tuner. It needs no torch.

#include "compiler/LocatedMessage.h"
#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "compiler/formats/ProgramJson.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "compiler/lowering/Lower.h"
#include "dsl/Library.h"
#include "dsl/Load.h"
#include "python/bindings/Errors.h"
#include "simulator/views/ChromeTrace.h"
#include "simulator/views/DependencyGraph.h"
#include "simulator/views/Html.h"
#include "simulator/views/Terminal.h"
#include "simulator/views/TimelinePicture.h"
#include "tuner/Choices.h"
#include "tuner/Tune.h"

#include <pybind11/stl.h>

namespace py = pybind11;

namespace schedc {
namespace {

void orRaise(llvm::Error error) {
  if (!error)
    return;
  const Diagnostic diagnostic = diagnosticOf(std::move(error));
  raiseInPython(nameOf(diagnostic.code).str(), locatedMessageOf(diagnostic));
}

template <typename T> T orRaise(llvm::Expected<T> value) {
  orRaise(value.takeError());
  return std::move(*value);
}

/// A name for messages, and the text itself unless it is to be read under that name.
using Input = std::pair<std::string, std::optional<std::string>>;

SourcePtr openInput(const Input &input, llvm::Expected<SourcePtr> (*open)(llvm::StringRef)) {
  return orRaise(input.second ? decodeText(input.first, *input.second) : open(input.first));
}

struct Job {
  Source source;
  Costs costs;
  std::vector<std::pair<std::string, std::string>> warnings = {};
};

Job load(const Input &schedule, const dsl::Arguments &shape, const Input &costs,
         double memoryLimit) {
  Warnings warnings;
  Source source = orRaise(readSource(openInput(schedule, openSource), shape, warnings));
  Costs resolved = orRaise(readCosts(openInput(costs, readTextFile), source.shape().stages()));
  Job job{std::move(source), std::move(resolved)};
  if (memoryLimit != Costs::unlimited)
    orRaise(orRaise(memoryModelOf(job.source, job.costs)).checkWithin(memoryLimit));
  for (const Diagnostic &warning : warnings)
    job.warnings.emplace_back(nameOf(warning.code), locatedMessageOf(warning));
  return job;
}

py::dict simulateJob(const Job &job) {
  using py::literals::operator""_a;
  const Figures figures = orRaise(simulate(job.source, job.costs));
  std::vector<double> busy;
  std::vector<double> peaks;
  for (const RankFigures &rank : figures.ranks) {
    busy.push_back(rank.busy);
    peaks.push_back(rank.peakMemory);
  }
  return py::dict("makespan"_a = figures.makespan(), "span"_a = figures.span(),
                  "bubble"_a = figures.bubble(), "messages"_a = figures.messages, "busy"_a = busy,
                  "peak_memory"_a = peaks);
}

llvm::Error write(const Job &job, const std::string &format, bool asGraph, llvm::raw_ostream &out) {
  if (const std::optional<PictureFormat> picture = pictureFormatOf("picture." + format)) {
    const Timeline timeline = orRaise(timelineOf(job.source, job.costs));
    return asGraph
               ? drawDependencies(job.source.schedule(), timeline, *picture, out)
               : drawTimeline(timeline, orRaise(simulate(job.source, job.costs)), *picture, out);
  }
  if (asGraph)
    return refuse({Code::Usage, "a graph is drawn as dot, svg or png, not as " + quote(format)});
  if (format == "torch-csv")
    return writeTorchCsv(job.source.schedule(), out);
  if (format == "torch-comms-csv")
    return writeTorchCommsCsv(job.source, job.costs, out);

  if (format == "program")
    writeProgram(*orRaise(lower(job.source, job.costs)), out);
  else if (format == "text")
    drawInTerminal(orRaise(timelineOf(job.source, job.costs)), {}, out);
  else if (format == "json")
    writeChromeTrace(orRaise(timelineOf(job.source, job.costs)), out);
  else if (format == "html")
    writeHtml({orRaise(simulatedTrack(job.source, job.costs))}, out);
  else
    return refuse({Code::Usage, "unknown format " + quote(format)});
  return llvm::Error::success();
}

py::bytes render(const Job &job, const std::string &format, bool asGraph) {
  std::string bytes;
  llvm::raw_string_ostream out(bytes);
  orRaise(write(job, format, asGraph, out));
  return bytes;
}

void save(const Job &job, const std::string &path, const std::string &format, bool asGraph) {
  const std::string bytes = render(job, format, asGraph);
  orRaise(writeFile(path, [&](llvm::raw_ostream &out) {
    out << bytes;
    return llvm::Error::success();
  }));
}

std::tuple<Job, double, bool> tuneJob(const dsl::Arguments &shape, const std::string &place,
                                      const Input &costs, double memoryLimit, bool forSpan,
                                      double seconds, std::optional<int64_t> iterations,
                                      uint64_t seed, int64_t threads) {
  const Choices choices =
      orRaise(choicesFor({shape, place, openInput(costs, readTextFile), memoryLimit,
                          forSpan ? Objective::Span : Objective::Makespan}));
  std::atomic<bool> isInterrupted = false;
  TuningOptions options{.seconds = seconds,
                        .iterations = iterations,
                        .seed = seed,
                        .threads = threads,
                        .stop = &isInterrupted};
  options.onProgress = [&](const TuningProgress &) {
    const py::gil_scoped_acquire gil;
    isInterrupted = isInterrupted || PyErr_CheckSignals() != 0;
  };
  llvm::Expected<Tuned> result = [&] {
    const py::gil_scoped_release noGil;
    return tuneBestOf(choices.problems, options);
  }();
  if (isInterrupted) {
    llvm::consumeError(result.takeError());
    throw py::error_already_set();
  }
  Tuned tuned = orRaise(std::move(result));
  return {Job{std::move(tuned.source), choices.problems[tuned.choice].costs}, tuned.lowerBound,
          tuned.isOptimal()};
}

void define(py::module_ &module) {
  using Count = std::optional<int64_t>;
  py::class_<dsl::Arguments>(module, "Shape")
      .def(py::init<Count, Count, Count, std::map<std::string, int64_t>>());
  py::class_<Job>(module, "Job")
      .def(py::init(&load))
      .def_property_readonly("microbatches",
                             [](const Job &job) { return job.source.shape().microbatches; })
      .def_property_readonly("rank_of_stage",
                             [](const Job &job) { return job.source.shape().rankOfStage; })
      .def_readonly("warnings", &Job::warnings)
      .def("simulate", simulateJob)
      .def("render", render)
      .def("save", save);
  module.def("tune", tuneJob);
  module.def("library", [] {
    std::map<std::string, std::string> summaries;
    for (const dsl::LibraryEntry &entry : dsl::library())
      summaries.emplace(entry.name, entry.summary());
    return summaries;
  });
  module.attr("version") = SCHEDC_VERSION;
}

} // namespace
} // namespace schedc

PYBIND11_MODULE(_core, module) { schedc::define(module); }

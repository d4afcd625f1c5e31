// schedc._core: the compiler, the simulator, the tuner and the planner. It needs no torch.

#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "compiler/formats/Numbers.h"
#include "compiler/formats/Targets.h"
#include "dsl/Library.h"
#include "dsl/Load.h"
#include "python/bindings/Input.h"
#include "python/bindings/Job.h"
#include "python/bindings/Planner.h"
#include "simulator/views/Terminal.h"
#include "simulator/views/Views.h"
#include "tuner/Choices.h"
#include "tuner/Tune.h"

#include <pybind11/stl.h>

namespace py = pybind11;

namespace schedc {
namespace {

using py::literals::operator""_a;

Job load(const Input &schedule, const dsl::Arguments &shape, const Input &costs, double memoryLimit,
         bool limitHasUnit) {
  Warnings warnings;
  Source source = orRaise(readSource(orRaise(openInput(schedule, openSource)), shape, warnings));
  Costs resolved = orRaise(readCosts(orRaise(openInput(costs, readTextFile)), source.shape()));
  if (limitHasUnit)
    resolved.memoryUnit = units::bytes;
  Job job{std::move(source), std::move(resolved), textsOf(warnings), memoryLimit};
  if (memoryLimit != Costs::unlimited)
    orRaise(orRaise(memoryModelOf(job.source, job.costs)).checkWithin(memoryLimit));
  return job;
}

std::string costsAsJson(const Job &job) {
  std::string json;
  llvm::raw_string_ostream out(json);
  writeCosts(job.costs, out);
  return json;
}

py::dict simulateJob(const Job &job) {
  const Figures figures = orRaise(simulate(job.source, job.costs));
  std::vector<double> busy;
  std::vector<double> peaks;
  std::vector<double> hostPeaks;
  for (const RankFigures &rank : figures.ranks) {
    busy.push_back(rank.busy);
    peaks.push_back(rank.peakMemory);
    hostPeaks.push_back(rank.peakHostMemory);
  }
  return py::dict("makespan"_a = figures.makespan(), "span"_a = figures.span(),
                  "bubble"_a = figures.bubble(), "messages"_a = figures.messages, "busy"_a = busy,
                  "peak_memory"_a = peaks, "peak_host_memory"_a = hostPeaks);
}

/// Writes the file at `path` if `saves`, and else returns what would be in it.
py::bytes deliver(Writer write, const std::string &path, bool saves) {
  std::string bytes;
  llvm::raw_string_ostream out(bytes);
  orRaise(saves ? writeFile(path, write) : write(out));
  return bytes;
}

/// The window is spelt as for the command.
ViewOptions readViewOptions(const std::string &window, bool isFull, std::string title,
                            const std::optional<std::string> &timeUnit,
                            const std::optional<std::string> &memoryUnit) {
  return {orRaise(readWindow("window", window)), isFull, std::move(title),
          timeUnit ? orRaise(readTimeUnit("time_unit", *timeUnit)) : Unit(),
          memoryUnit ? orRaise(readMemoryUnit("memory_unit", *memoryUnit)) : Unit()};
}

py::bytes drawWith(View view, const Job &job, const ViewOptions &options, const std::string &path,
                   bool saves) {
  Track track = orRaise(simulatedTrack(job.source, job.costs));
  track.memoryLimit = job.memoryLimit;
  const Scene scene = orRaise(Scene::of(track, options));
  return deliver([&](llvm::raw_ostream &out) { return view(scene, out); }, path, saves);
}

#ifdef SCHEDC_HAS_PICTURES
py::bytes draw(const Job &job, const ViewOptions &options, bool asGraph, const std::string &path,
               bool saves) {
  const Subject subject = asGraph ? Subject::Dependencies : Subject::Timeline;
  return drawWith(orRaise(viewFor(path, subject)), job, options, path, saves);
}
#else
py::bytes draw(const Job &, const ViewOptions &, bool, const std::string &, bool) {
  raiseInPython(nameOf(Code::Usage).str(),
                "cannot draw: this build has no Graphviz, since SCHEDC_TOOLS was off");
}
#endif

py::bytes compile(const Job &job, const std::string &target,
                  const std::optional<std::string> &torchVersion, const std::string &path,
                  bool saves) {
  const auto write = orRaise(targetFor(target, path, torchVersion)).write;
  return deliver([&](llvm::raw_ostream &out) { return write(job.source, job.costs, out); }, path,
                 saves);
}

std::string drawAsText(const Job &job, const ViewOptions &options) {
  const View inText = [](const Scene &scene, llvm::raw_ostream &out) {
    return drawInTerminal(scene, {}, out);
  };
  return drawWith(inText, job, options, "", /*saves=*/false);
}

std::tuple<Job, double, bool>
tuneJob(const dsl::Arguments &shape, const std::optional<Input> &source, const std::string &place,
        const Input &costs, double memoryLimit, bool limitHasUnit, bool forSpan, double seconds,
        std::optional<int64_t> iterations, uint64_t seed, int64_t threads, bool wholeBackward,
        bool mayOffload, bool mayRecompute, double hostMemoryLimit, bool keepsOrder) {
  Choices choices =
      orRaise(choicesFor({.shape = shape,
                          .place = place,
                          .costs = orRaise(openInput(costs, readTextFile)),
                          .memoryLimit = memoryLimit,
                          .objective = forSpan ? Objective::Span : Objective::Makespan,
                          .wholeBackward = wholeBackward,
                          .mayOffload = mayOffload,
                          .mayRecompute = mayRecompute,
                          .hostMemoryLimit = hostMemoryLimit,
                          .keepsOrder = keepsOrder,
                          .source = source ? orRaise(openInput(*source, openSource)) : nullptr}));
  if (limitHasUnit)
    for (TuningProblem &problem : choices.problems)
      problem.costs.memoryUnit = units::bytes;
  std::atomic<bool> isInterrupted = false;
  TuningOptions options{.seconds = seconds,
                        .iterations = iterations,
                        .seed = seed,
                        .threads = threads,
                        .stop = &isInterrupted,
                        .starts = choices.starts};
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
  return {Job{std::move(tuned.source), choices.problems[tuned.choice].costs, {}, memoryLimit},
          tuned.lowerBound, tuned.isOptimal()};
}

void define(py::module_ &module) {
  using Count = std::optional<int64_t>;
  py::class_<dsl::Arguments>(module, "Shape")
      .def(py::init<Count, Count, Count, std::map<std::string, int64_t>>());
  py::class_<ViewOptions>(module, "ViewOptions").def(py::init(&readViewOptions));
  py::class_<Job>(module, "Job")
      .def(py::init(&load), "source"_a, "shape"_a, "costs"_a, "memory_limit"_a,
           "has_unit"_a = false)
      .def_property_readonly("microbatches",
                             [](const Job &job) { return job.source.shape().microbatches; })
      .def_property_readonly("rank_of_stage",
                             [](const Job &job) { return job.source.shape().rankOfStage; })
      .def_property_readonly("stages_by_rank",
                             [](const Job &job) { return job.source.shape().stagesByRank(); })
      .def_property_readonly(
          "needs_version_2",
          [](const Job &job) { return !featuresOfVersion2(*job.source.schedule()).empty(); })
      .def_property_readonly("costs", costsAsJson)
      .def_readonly("warnings", &Job::warnings)
      .def("simulate", simulateJob)
      .def("draw", draw, "options"_a, "as_graph"_a, "path"_a, "saves"_a)
      .def("draw_as_text", drawAsText)
      .def("compile", compile, "target"_a, "torch_version"_a, "path"_a, "saves"_a);
  module.def("tune", tuneJob);
  definePlanner(module);
  module.def(
      "read_size",
      [](const std::string &word, const std::string &name) {
        return orRaise(readSize(name, word));
      },
      "text"_a, "name"_a = "memory_limit");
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

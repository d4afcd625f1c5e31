// bench-estimate DATA: the error of `estimate` on published runs, the fit of the GPUs' constants to
// them, and the time that `plan` takes.

#include "planner/models/ReadModel.h"
#include "tools/bench/estimate/Fit.h"
#include "tools/common/CommandLine.h"
#include "tools/common/TextTable.h"
#include "tuner/Stopwatch.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FileSystem.h"

#include <ctime>

namespace schedc::bench {
namespace {

using namespace planner;

using llvm::StringRef;

constexpr std::array files = {"runs.json", "runs-2026.json"};

/// Errors under headings, in the order in which those first came.
class Summary {
public:
  void add(const std::string &heading, std::optional<double> error) {
    if (error)
      rows[heading].add(*error);
  }

  void print(const char *title) const {
    TextTable table("lrrrr");
    table.addRow({title, "runs", "median", "mean", "worst"});
    for (const auto &[heading, errors] : rows)
      table.addRow({heading, std::to_string(errors.sizes.size()), text("{0:P2}", errors.median()),
                    text("{0:P2}", errors.mean()), text("{0:P2}", errors.worst())});
    table.print(llvm::outs() << '\n');
  }

private:
  llvm::MapVector<std::string, Errors, std::map<std::string, unsigned>> rows;
};

void printRuns(llvm::ArrayRef<PublishedRun> runs) {
  const auto signedOrBlank = [](std::optional<double> error) {
    return error ? text("{0}{1:P1}", *error < 0 ? "" : "+", *error) : "";
  };
  TextTable table("lrrrrrl");
  table.addRow({"run", "measured s", "estimated s", "error", "Calculon", "memory error", ""});
  for (const PublishedRun &run : runs)
    table.addRow({run.name, number(run.seconds), number(run.plan.seconds(), 4),
                  signedOrBlank(run.error()), signedOrBlank(run.peerError()),
                  signedOrBlank(run.memoryError()), run.plan.fits ? "" : "said not to fit"});
  table.print(llvm::outs());
}

void printSummary(StringRef file, llvm::ArrayRef<PublishedRun> runs) {
  Summary summary;
  const auto addSteps = [&](const char *heading, auto counts) {
    for (const PublishedRun &run : llvm::make_filter_range(runs, counts))
      summary.add(heading, run.error());
  };
  addSteps("step time", [](const PublishedRun &) { return true; });
  addSteps("  in 16 bits", [](const PublishedRun &run) { return run.is16Bit(); });
  addSteps("  in 8 or 4 bits", [](const PublishedRun &run) { return !run.is16Bit(); });
  addSteps("  with experts",
           [](const PublishedRun &run) { return run.training.model.experts() > 0; });
  addSteps("  the runs that Calculon also has",
           [](const PublishedRun &run) { return run.peerSeconds.has_value(); });
  for (const PublishedRun &run : runs) {
    summary.add("Calculon on those", run.peerError());
    summary.add("peak memory", run.memoryError());
  }
  summary.print(text("absolute error in {0}", file).c_str());
  llvm::outs() << text("{0} of {1} lie in the estimate's range\n\n",
                       llvm::count_if(runs, std::mem_fn(&PublishedRun::isInRange)), runs.size());
}

void printFit(llvm::ArrayRef<const Trial *> trials) {
  TextTable table("llrr");
  table.addRow({"constant", "GPUs", "fitted", "built in"});
  for (const auto &[constant, value] : llvm::zip(fittedConstants(), fit(trials)))
    table.addRow({constant.key.str(), llvm::join(constant.gpus, " "), number(value, 3),
                  number(constant.builtInValue(), 3)});
  table.print(llvm::outs());
}

/// Estimates each source's runs with constants that were fitted to the other sources alone.
void printLeftOut(llvm::ArrayRef<const Trial *> trials, size_t olderRuns) {
  llvm::SetVector<StringRef> sources;
  for (const Trial *trial : trials)
    sources.insert(trial->run.source());
  Summary bySource;
  Summary byFile;
  for (const StringRef source : sources) {
    const auto isOther = [&](const Trial *trial) { return trial->run.source() != source; };
    const Calibration calibration = fit(llvm::to_vector(llvm::make_filter_range(trials, isOther)));
    for (const auto [index, trial] : llvm::enumerate(trials)) {
      if (isOther(trial))
        continue;
      const double error = trial->error(calibration);
      bySource.add(source.str(), error);
      byFile.add(files[index < olderRuns ? 0 : 1], error);
    }
  }
  bySource.print("left out of the fit");
  byFile.print("each with its source left out");
  llvm::outs() << '\n';
}

void checkEstimates(const std::string &data) {
  std::vector<PublishedRun> runs;
  size_t olderRuns = 0;
  for (const char *file : files) {
    const std::string path = data + "/estimates/" + file;
    if (!llvm::sys::fs::exists(path)) {
      llvm::outs() << "skipping the accuracy of estimate: " << quote(path) << " is absent\n";
      return;
    }
    std::vector<std::string> skipped;
    const std::vector<PublishedRun> own = orAbandon(loadPublishedRuns(path, skipped));
    for (const std::string &name : skipped)
      llvm::outs() << "skipped " << name << ": its GPU is not built in\n";
    printRuns(own);
    printSummary(file, own);
    olderRuns = runs.size();
    llvm::append_range(runs, own);
  }
  const std::vector<Trial> trials(runs.begin(), runs.end());
  const auto all = llvm::to_vector(llvm::make_pointer_range(trials));
  printFit(all);
  printLeftOut(all, olderRuns);
}

void timePlan(const std::string &model, int gpus, int globalBatch, int sequence) {
  const Training training{orAbandon(loadModel(SCHEDC_MODELS + model + ".json")),
                          orAbandon(loadGpu("h100-80gb")), gpus, globalBatch, sequence};
  const Stopwatch stopwatch;
  const std::clock_t ticks = std::clock();
  const Planning planning = orAbandon(plan(training, {}));
  llvm::outs() << text("plan {0} on {1}: {2:F1} s ({3:F1} s of CPU) for {4}\n", model,
                       counted(gpus, "GPU"), stopwatch.seconds(),
                       static_cast<double>(std::clock() - ticks) / CLOCKS_PER_SEC,
                       counted(planning.layouts, "layout"));
}

llvm::Error run(llvm::ArrayRef<const char *> words, Report &report) {
  std::string data;
  CLI::App app("Holds `estimate` against published runs, and times `plan`", "bench-estimate");
  app.add_option("DATA", data, "The folder that holds estimates/")->required();
  llvm::Expected<bool> hasWork = parseCommandLine(app, words, report);
  if (!hasWork || !*hasWork)
    return hasWork.takeError();
  return attempt([&] {
    checkEstimates(data);
    timePlan("llama-3-70b", 64, 512, 8192);
    timePlan("llama-3-405b", 16'384, 2'048, 8192);
    timePlan("deepseek-v3", 2'048, 15'360, 4096);
  });
}

} // namespace
} // namespace schedc::bench

int main(int argc, const char **argv) { return schedc::runProgram(argc, argv, schedc::bench::run); }

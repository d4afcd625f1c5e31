// bench-estimate DATA: the error of `estimate` on published runs, and the time that `plan` takes.

#include "tools/bench/estimate/PublishedRuns.h"
#include "tools/common/CommandLine.h"
#include "tools/common/TextTable.h"
#include "tuner/Stopwatch.h"

#include "llvm/Support/FileSystem.h"

#include <ctime>

namespace schedc::bench {
namespace {

using namespace planner;

class Errors {
public:
  /// Returns the error in words.
  std::string add(double estimated, double measured) {
    const double error = estimated / measured - 1;
    sum += std::abs(error);
    worst = std::max(worst, std::abs(error));
    ++count;
    return text("{0}{1:P1}", error < 0 ? "" : "+", error);
  }

  std::vector<std::string> row(const char *what) const {
    return {what, std::to_string(count), text("{0:P2}", sum / std::max(count, 1)),
            text("{0:P2}", worst)};
  }

private:
  double sum = 0;
  double worst = 0;
  int count = 0;
};

void printAccuracy(const std::string &path) {
  std::vector<std::string> skipped;
  Errors wide, fp8, shared, peer, memory;
  TextTable table("lrrrrr");
  table.addRow({"run", "measured s", "estimated s", "error", "Calculon", "memory error"});
  for (const PublishedRun &run : orAbandon(loadPublishedRuns(path, skipped))) {
    const Estimate estimate = run.estimate();
    if (run.peerSeconds)
      shared.add(estimate.stepSeconds, run.seconds);
    table.addRow({run.name, number(run.seconds), number(estimate.stepSeconds, 4),
                  (run.is16Bit() ? wide : fp8).add(estimate.stepSeconds, run.seconds),
                  run.peerSeconds ? peer.add(*run.peerSeconds, run.seconds) : "",
                  run.peakMemory ? memory.add(estimate.peakMemory(), *run.peakMemory) : ""});
  }
  table.print(llvm::outs());
  for (const std::string &name : skipped)
    llvm::outs() << "skipped " << name << ": its GPU is not built in\n";

  TextTable means("lrrr");
  means.addRow({"absolute error", "runs", "mean", "worst"});
  means.addRow(wide.row("step time, 16-bit"));
  means.addRow(fp8.row("step time, fp8"));
  means.addRow(shared.row("step time, the runs that Calculon also has"));
  means.addRow(peer.row("Calculon on those"));
  means.addRow({"Calculon on all of its own, as published", "8", "3.65%", "8.87%"});
  means.addRow(memory.row("peak memory"));
  means.print(llvm::outs() << '\n');
  llvm::outs() << "The GPUs' efficiencies were calibrated on the published runs.\n\n";
}

void timePlan(const std::string &model, int gpus, int globalBatch) {
  const Training training{orAbandon(loadModel(SCHEDC_MODELS + model + ".json")),
                          orAbandon(loadGpu("h100-80gb")), gpus, globalBatch, 8192};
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
  app.add_option("DATA", data, "The folder that holds estimates/runs.json")->required();
  llvm::Expected<bool> hasWork = parseCommandLine(app, words, report);
  if (!hasWork || !*hasWork)
    return hasWork.takeError();
  return attempt([&] {
    if (const std::string runs = data + "/estimates/runs.json"; llvm::sys::fs::exists(runs))
      printAccuracy(runs);
    else
      llvm::outs() << "skipping the accuracy of estimate: " << quote(runs) << " is absent\n";
    timePlan("llama-3-70b", 64, 512);
    timePlan("llama-3-405b", 16'384, 2'048);
  });
}

} // namespace
} // namespace schedc::bench

int main(int argc, const char **argv) { return schedc::runProgram(argc, argv, schedc::bench::run); }

#include "simulator/Stall.h"
#include "simulator/views/Style.h"
#include "tools/common/TextTable.h"
#include "tools/schedc/Cli.h"

namespace schedc {

void reportFigures(const Figures &figures, const Unit &memoryUnit, Report &report) {
  constexpr int digits = 8;
  const double makespan = figures.makespan();
  const bool offloads = figures.peakHostMemory() > 0;
  TextTable table(offloads ? "rrrrr" : "rrrr");
  const auto addRow = [&](std::vector<std::string> cells) {
    if (!offloads)
      cells.pop_back();
    table.addRow(std::move(cells));
  };
  addRow({"rank", "busy", "idle", "peak memory", "on the host"});
  llvm::json::Array busy;
  llvm::json::Array idle;
  llvm::json::Array peaks;
  llvm::json::Array hostPeaks;
  for (const RankFigures &rank : figures.ranks) {
    addRow({std::to_string(busy.size()), number(rank.busy, digits),
            number(rank.idleWithin(makespan), digits),
            sizeInWords(rank.peakMemory, memoryUnit, digits),
            sizeInWords(rank.peakHostMemory, memoryUnit, digits)});
    busy.push_back(rank.busy);
    idle.push_back(rank.idleWithin(makespan));
    peaks.push_back(rank.peakMemory);
    hostPeaks.push_back(rank.peakHostMemory);
  }
  report.words() << text("makespan {0}, span {1}, bubble {2:P1}, {3}\n\n", number(makespan, digits),
                         number(figures.span(), digits), figures.bubble(),
                         counted(figures.messages, "message"));
  table.print(report.words());

  report.fields["makespan"] = makespan;
  report.fields["span"] = figures.span();
  report.fields["bubble"] = figures.bubble();
  report.fields["messages"] = figures.messages;
  report.fields["busy"] = std::move(busy);
  report.fields["idle"] = std::move(idle);
  report.fields["peak_memory"] = std::move(peaks);
  report.fields["peak_host_memory"] = std::move(hostPeaks);
}

namespace {

llvm::Error runSim(const Request &request, bool evensStages, Report &report) {
  llvm::Expected<Job> job = loadJob(request, report);
  if (!job)
    return job.takeError();
  if (evensStages)
    job->costs = job->costs.evened();
  llvm::Expected<Figures> figures = simulate(job->source, job->costs);
  if (!figures)
    return figures.takeError();
  report.words() << titleOf(job->source.shape(), job->source.schedule()->provenance) << '\n';
  reportFigures(*figures, job->costs.memoryUnit, report);

  if (const std::optional<Stall> stall = findStall(job->source, job->costs)) {
    report.words() << text(
                          "\nQueued in their written order, the transfers make the makespan {0}.\n",
                          number(stall->makespan, 8))
                   << (stall->cause.empty() ? "" : stall->cause + "\n");
    report.fields["stall"] =
        llvm::json::Object{{"makespan", stall->makespan}, {"cause", stall->cause}};
  }
  return llvm::Error::success();
}

} // namespace

void addSimCommand(Cli &cli) {
  const auto evensStages = std::make_shared<bool>();
  CLI::App &sim = cli.addWithSource(
      "sim", "Simulate a schedule: time and memory for each rank", "1f1b -p 4 -m 8",
      [&cli, evensStages] { return runSim(cli.request, *evensStages, cli.report); });
  cli.addMemoryUnit(sim);
  sim.add_flag("--even-stages", *evensStages,
               "Give every stage the mean of the stages' times, as an even cut would");
}

} // namespace schedc

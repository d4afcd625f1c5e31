#include "planner/Export.h"
#include "planner/Megatron.h"
#include "planner/PlanFields.h"
#include "planner/Torchtitan.h"
#include "tools/common/TextTable.h"
#include "tools/schedc/TrainingFlags.h"
#include "tools/schedc/TrainingReport.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc {
namespace {

using namespace planner;

struct PlanFlags {
  PlanRequest request;
  std::string folder;
};

/// Prints a row for each plan.
void tabulate(const Training &training, llvm::ArrayRef<Plan> plans, llvm::raw_ostream &out) {
  const bool hasExperts = training.model.experts() > 0;
  const bool areMisses = !plans.front().fits;
  TextTable table(std::string("rrrrrlllrrr") + (areMisses ? "l" : "rr"));
  std::vector<std::string> heading = {
      "tp",     "cp",        "pp",       hasExperts ? "dp/ep" : "dp",
      "micro",  "recompute", "sharding", "schedule",
      "chunks", "step s",    "GiB"};
  if (areMisses)
    heading.emplace_back("why it does not fit");
  else
    heading.insert(heading.end(), {"MFU", "idle"});
  table.addRow(std::move(heading));

  for (const Plan &plan : plans) {
    const Layout &layout = plan.layout;
    std::vector<std::string> row = {std::to_string(layout.tensor),
                                    std::to_string(layout.context),
                                    std::to_string(layout.pipeline),
                                    std::to_string(layout.data(training)) +
                                        (hasExperts ? text("/{0}", layout.expert) : ""),
                                    std::to_string(layout.microBatch),
                                    layout.recompute.str(),
                                    wordFor(layout.sharding).str(),
                                    plan.scheduleName,
                                    std::to_string(plan.chunks()),
                                    text("{0:F3}", plan.seconds()),
                                    text("{0:F1}", plan.estimate.peakMemory() / gibibyte)};
    if (areMisses)
      row.push_back(explainOverflow(plan.estimate, training.gpu.usableMemory()));
    else
      row.insert(row.end(),
                 {text("{0:P1}", plan.estimate.mfu), text("{0:P1}", plan.estimate.idleShare())});
    table.addRow(std::move(row));
  }
  table.print(out);
}

std::string secondsOf(const Plan &plan) {
  return text("{0:F3} s{1}", plan.seconds(), plan.fits ? "" : " (it does not fit)");
}

void print(const Training &training, const Planning &planning, llvm::raw_ostream &out) {
  const Plan &winner = planning.winner();
  out << headlineOf(training) << '\n'
      << text("{0} considered; {1} simulated\n\n", counted(planning.layouts, "layout"),
              counted(planning.simulated, "schedule"));
  tabulate(training, planning.ranked, out);
  if (!planning.nearMisses.empty())
    tabulate(training, planning.nearMisses, out << "\nNear misses\n");

  out << text("\nBest: {0}\n", describe(training, winner))
      << text("  {0}, {1:F0} tokens/s for each GPU; layers by stage: {2}\n", secondsOf(winner),
              winner.estimate.tokensPerSecondPerGpu, winner.split.str())
      << text("  {0:P1} faster than an even split under {1} on this layout, at {2}\n",
              planning.gain(), planning.evenBaseline.scheduleName, secondsOf(planning.evenBaseline))
      << text("  {0} with its own best split takes {1}\n", planning.balancedBaseline.scheduleName,
              secondsOf(planning.balancedBaseline));
  if (planning.inHalfLayers)
    out << text("  cuts between attention and MLP (--split half-layers) would make it {0}\n",
                secondsOf(*planning.inHalfLayers));
  out << text("In torchtitan, under FSDP and in whole layers: {0}\n",
              secondsOf(planning.forTorchtitan));
  if (const std::optional<std::string> refusal = torchtitanRefusal(training, winner.layout)) {
    const bool hasOther = !torchtitanRefusal(training, planning.forTorchtitan.layout);
    out << text("  it refuses the best layout, since {0}\n  {1}\n", *refusal,
                hasOther ? describe(training, planning.forTorchtitan)
                         : "no layout that it takes fits, so its files are for that one");
  }

  if (!planning.forMegatron) {
    out << "In Megatron-LM: no plan fits under its own schedules, without FSDP\n";
    return;
  }
  const Plan &megatron = *planning.forMegatron;
  out << text("In Megatron-LM, which runs only its own schedules: {0}\n  {1}\n  layout {2}\n",
              secondsOf(megatron), describe(training, megatron), megatronLayout(megatron.split));
}

llvm::Error runPlan(const PlanFlags &flags, Report &report) {
  llvm::Expected<PlanAnswer> result = answer(flags.request, report.warnings);
  if (!result)
    return result.takeError();
  report.fields = fieldsOf(*result);
  print(result->training, result->planning, report.words());
  if (flags.folder.empty())
    return llvm::Error::success();

  llvm::Expected<std::vector<std::string>> paths =
      writePlan(result->training, result->planning, flags.folder);
  if (!paths)
    return paths.takeError();
  for (std::string &path : *paths)
    path = printable(path);
  report.words() << "\nWrote " << llvm::join(*paths, ", ") << '\n'
                 << text("In schedc's runtime, load {0}: it holds the order of the transfers\n",
                         programFileName);
  report.fields["files"] = *paths;
  return llvm::Error::success();
}

} // namespace

void addPlanCommand(Cli &cli) {
  const auto flags = std::make_shared<PlanFlags>();
  CLI::App &command = cli.add(
      "plan", "Search layouts, splits and schedules; whatever a flag gives stays fixed",
      "--model config.json --gpu h100-80gb --gpus 64 --global-batch 128 --seq-len 8192 -o plan",
      [&cli, flags] { return runPlan(*flags, cli.report); });
  addFlags(command, flagsOf(flags->request));
  command.add_option("-o,--output", flags->folder, "Write the best plan's files here")
      ->type_name("FOLDER");
}

} // namespace schedc

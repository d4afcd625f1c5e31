#include "planner/Export.h"
#include "planner/Megatron.h"
#include "planner/Torchtitan.h"
#include "tools/common/TextTable.h"
#include "tools/schedc/TrainingFlags.h"
#include "tools/schedc/TrainingReport.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc {
namespace {

using namespace planner;

struct PlanFlags : TrainingFlags {
  std::string split = "layers";
  int rows = PlanOptions().rows;
  bool skipsTuning = false;
  std::string folder;
};

/// Prints a row for each plan, and returns the same for JSON.
llvm::json::Array tabulate(const Training &training, llvm::ArrayRef<Plan> plans,
                           llvm::raw_ostream &out) {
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

  llvm::json::Array fields;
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
    fields.push_back(fieldsOf(training, plan));
  }
  table.print(out);
  return fields;
}

std::string secondsOf(const Plan &plan) {
  return text("{0:F3} s{1}", plan.seconds(), plan.fits ? "" : " (it does not fit)");
}

void print(const Training &training, const Planning &planning, Report &report) {
  llvm::raw_ostream &out = report.words();
  const Plan &winner = planning.winner();
  report.fields = fieldsOf(training, winner);
  out << headlineOf(training) << '\n'
      << text("{0} considered; {1} simulated\n\n", counted(planning.layouts, "layout"),
              counted(planning.simulated, "schedule"));
  report.fields["plans"] = tabulate(training, planning.ranked, out);
  report.fields["near_misses"] = llvm::json::Array();
  if (!planning.nearMisses.empty())
    report.fields["near_misses"] =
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
  report.fields["gain"] = planning.gain();
  report.fields["baseline"] = fieldsOf(training, planning.evenBaseline);
  report.fields["torchtitan"] = fieldsOf(training, planning.forTorchtitan);

  if (!planning.forMegatron) {
    out << "In Megatron-LM: no plan fits under its own schedules, without FSDP\n";
    return;
  }
  const Plan &megatron = *planning.forMegatron;
  out << text("In Megatron-LM, which runs only its own schedules: {0}\n  {1}\n  layout {2}\n",
              secondsOf(megatron), describe(training, megatron), megatronLayout(megatron.split));
  llvm::json::Object fields = fieldsOf(training, megatron);
  fields["layout"] = megatronLayout(megatron.split);
  report.fields["megatron"] = std::move(fields);
}

llvm::Error runPlan(const PlanFlags &flags, Report &report) {
  Fixed fixed = flags.fixed;
  if (!flags.profilePath.empty()) // FSDP's gathers within a microbatch would not show in its times.
    fixed.sharding = fixed.sharding.value_or(Sharding::Zero1);
  if (!flags.profilePath.empty() &&
      !(fixed.tensor && fixed.context && fixed.microBatch && fixed.recompute))
    return refuse({Code::Usage, "a profile holds only for the settings that it was measured with: "
                                "give --tp, --cp, --micro-batch and --recompute"});
  llvm::Expected<Training> training = flags.load();
  if (!training)
    return training.takeError();
  if (!flags.profilePath.empty() && training->model.experts() > 0 && !fixed.expert)
    return refuse({Code::Usage, "a profile holds only for the expert parallelism that it was "
                                "measured with: give --ep"});
  auto profile = flags.loadProfile(training->model.depth(), std::nullopt);
  if (!profile)
    return profile.takeError();

  llvm::Expected<Planning> planning =
      plan(*training, {fixed, flags.chunks, *grainNamed(flags.split), std::move(*profile),
                       flags.rows, !flags.skipsTuning});
  if (!planning)
    return planning.takeError();
  print(*training, *planning, report);
  if (flags.folder.empty())
    return llvm::Error::success();

  llvm::Expected<std::vector<std::string>> paths = writePlan(*training, *planning, flags.folder);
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
  flags->addTo(command);
  command.add_option("--split", flags->split, "Where stages may be cut (default: layers)")
      ->check(CLI::IsMember({"layers", "half-layers"}));
  const auto storeRows = [flags](int64_t rows) {
    if (rows < 1 || rows > 100)
      throw CLI::ValidationError("--top", "must be from 1 to 100");
    flags->rows = static_cast<int>(rows);
  };
  addIntegerFlag(command, "--top", storeRows, text("Layouts to rank (default: {0})", flags->rows));
  command.add_flag("--no-tune", flags->skipsTuning, "Keep to the library's schedules");
  command.add_option("-o,--output", flags->folder, "Write the best plan's files here")
      ->type_name("FOLDER");
}

} // namespace schedc

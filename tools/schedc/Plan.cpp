#include "planner/request/PlanFields.h"
#include "planner/trainers/Export.h"
#include "planner/trainers/Megatron.h"
#include "planner/trainers/Torchtitan.h"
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

/// While it lives, a terminal shows how the search is doing.
class ProgressLine {
public:
  explicit ProgressLine(PlanRequest &request) : isShown(llvm::errs().is_displayed()) {
    if (isShown)
      request.onProgress = [](const PlanProgress &progress) {
        llvm::errs() << text("\r{0:F1} s: {1}; {2} simulated\x1b[K", progress.seconds,
                             progress.activity, counted(progress.simulated, "schedule"));
      };
  }
  ~ProgressLine() {
    if (isShown)
      llvm::errs() << "\r\x1b[K";
  }
  ProgressLine(const ProgressLine &) = delete;
  ProgressLine &operator=(const ProgressLine &) = delete;

private:
  const bool isShown;
};

struct Column {
  std::string heading;
  char alignment;
  std::function<std::string(const Plan &)> cell;
};

/// A setting that no plan uses gets no column.
std::vector<Column> columnsFor(const Training &training, llvm::ArrayRef<Plan> plans) {
  std::vector<Column> columns;
  const auto addCount = [&](const char *heading, auto count) {
    columns.push_back({heading, 'r', [=](const Plan &plan) {
                         return std::to_string(std::invoke(count, plan.layout));
                       }});
  };
  const auto addSetting = [&](const char *heading, llvm::StringRef usual, auto word) {
    const auto cell = [=](const Plan &plan) { return std::string(word(plan.layout)); };
    if (llvm::any_of(plans, [&](const Plan &plan) { return cell(plan) != usual; }))
      columns.push_back({heading, 'l', cell});
  };
  addCount("tp", &Layout::tensor);
  addCount("cp", &Layout::context);
  addCount("pp", &Layout::pipeline);
  addCount("dp", [&training](const Layout &layout) { return layout.data(training); });
  if (training.model.experts() > 0) {
    addCount("ep", &Layout::expert);
    addCount("etp", &Layout::expertTensorDegree);
  }
  addSetting("ep-overlap", "no", [](const Layout &layout) {
    return layout.expertOverlap == ExpertOverlap::None ? "no" : "yes";
  });
  addCount("micro", &Layout::microBatch);
  addSetting("recompute", "", [](const Layout &layout) { return layout.recompute.str(); });
  addSetting("offload", "none", [](const Layout &layout) { return layout.offloaded.str(); });
  addSetting("sharding", "", [](const Layout &layout) { return wordFor(layout.sharding); });
  const auto add = [&](const char *heading, char alignment, auto cell) {
    columns.push_back({heading, alignment, cell});
  };
  add("schedule", 'l', [](const Plan &plan) { return plan.scheduleName; });
  add("chunks", 'r', [](const Plan &plan) { return std::to_string(plan.chunks()); });
  add("step s", 'r', [](const Plan &plan) { return text("{0:F3}", plan.seconds()); });
  add("GiB", 'r',
      [](const Plan &plan) { return text("{0:F1}", plan.estimate.peakMemory() / gibibyte); });
  if (plans.front().fits) {
    add("MFU", 'r', [](const Plan &plan) { return text("{0:P1}", plan.estimate.mfu); });
    add("idle", 'r', [](const Plan &plan) { return text("{0:P1}", plan.estimate.idleShare()); });
  } else {
    add("why it does not fit", 'l',
        [](const Plan &plan) { return explainOverflow(plan.estimate, plan.memoryLimit); });
  }
  return columns;
}

/// Prints a row for each plan.
void tabulate(const Training &training, llvm::ArrayRef<Plan> plans, llvm::raw_ostream &out) {
  std::string alignment;
  std::vector<std::vector<std::string>> rows(1 + plans.size());
  for (const Column &column : columnsFor(training, plans)) {
    alignment += column.alignment;
    rows.front().push_back(column.heading);
    for (const auto &[row, plan] : llvm::zip(llvm::drop_begin(rows), plans))
      row.push_back(column.cell(plan));
  }
  TextTable table(alignment);
  for (std::vector<std::string> &row : rows)
    table.addRow(std::move(row));
  table.print(out);
}

std::string secondsOf(const Training &training, const Plan &plan) {
  const bool isTight = fitsWithin(plan.estimate.peakMemory(), training.gpu.usableMemory());
  return text("{0:F3} s{1}", plan.seconds(),
              plan.fits ? ""
              : isTight ? " (it leaves too little margin)"
                        : " (it does not fit)");
}

void printEvictions(const Plan &plan, llvm::raw_ostream &out) {
  const Schedule &schedule = *plan.source->schedule();
  const auto count = [&](Pass pass) {
    return llvm::count_if(schedule.steps,
                          [&](const Step &step) { return step.action.pass == pass; });
  };
  out << text("  of {0}, its schedule recomputes {1} and offloads {2}\n",
              counted(count(Pass::Forward), "activation"), count(Pass::Recompute),
              count(Pass::Offload));
}

void printWinner(const Training &training, const Planning &planning, llvm::raw_ostream &out) {
  const Plan &winner = planning.winner();
  const double usable = training.gpu.usableMemory();
  out << text("\nBest: {0}\n", describe(training, winner))
      << text(
             "  {0} (a real run: {1:F2} to {2:F2}), {3:F0} tokens/s for each GPU; layers by stage: "
             "{4}\n",
             secondsOf(training, winner), winner.estimate.stepRange[0],
             winner.estimate.stepRange[1], winner.estimate.tokensPerSecondPerGpu,
             winner.split.str())
      << text("  {0:F1} of {1} usable GiB at the peak; plans leave a margin of {2} GiB "
              "(--memory-margin)\n",
              winner.estimate.peakMemory() / gibibyte, number(usable / gibibyte, 4),
              number((usable - winner.memoryLimit) / gibibyte, 4));
  if (winner.evicts())
    printEvictions(winner, out);
  if (const std::optional<Plan> &fastest = planning.passedOver)
    out << text("  it is simpler than the fastest plan, which would save only {0}%:\n"
                "    {1}; layers by stage: {2}\n",
                number(100 * (1 - fastest->seconds() / winner.seconds()), 2),
                describe(training, *fastest), fastest->split.str());
  if (winner.layout.pipeline == 1) {
    Layout pipelined = winner.layout;
    pipelined.pipeline = 2;
    const Trainer trainer = planning.trainer.value_or(Trainer::Schedc);
    if (const Refusal refusal = refusalOf(trainer, training, pipelined))
      out << text("  no pipeline was tried for {0}: {1}\n", abilitiesOf(trainer).title, *refusal);
    return;
  }
  out << text("  {0:P1} {1} than an even split under {2} on this layout, at {3}\n",
              std::abs(planning.gain()), planning.gain() < 0 ? "slower" : "faster",
              planning.evenBaseline.scheduleName, secondsOf(training, planning.evenBaseline))
      << text("  {0} with its own best split takes {1}\n", planning.balancedBaseline.scheduleName,
              secondsOf(training, planning.balancedBaseline));
  if (planning.inHalfLayers)
    out << text("  cuts between attention and MLP (--split half-layers) would make it {0}\n",
                secondsOf(training, *planning.inHalfLayers));
}

void printOtherTrainers(const Training &training, const Planning &planning,
                        llvm::raw_ostream &out) {
  const Plan &winner = planning.winner();
  const Plan &titan = *planning.forTorchtitan;
  out << text("In torchtitan, under FSDP and in whole layers: {0}\n", secondsOf(training, titan));
  if (const Refusal refusal = torchtitanRefusal(training, winner.layout))
    out << text("  it refuses the best layout, since {0}\n", *refusal);
  if (torchtitanRefusal(training, titan.layout))
    out << "  it has no plan of its own, so it cannot run its files; --trainer torchtitan says "
           "why\n";
  else if (titan.source != winner.source || titan.layout.expert != winner.layout.expert ||
           titan.layout.recompute != winner.layout.recompute)
    out << text("  {0}\n", describe(training, titan));

  if (const std::optional<Plan> &megatron = planning.forMegatron)
    out << text("In Megatron-LM, which runs only its own schedules: {0}\n  {1}\n  layout {2}\n",
                secondsOf(training, *megatron), describe(training, *megatron),
                megatronLayout(training.model, megatron->split));
  else
    out << "In Megatron-LM: no plan; --trainer megatron says why\n";
}

void print(const Training &training, const Planning &planning, llvm::raw_ostream &out) {
  out << headlineOf(training) << '\n'
      << text("{0} considered for {1}; {2} simulated\n\n", counted(planning.layouts, "layout"),
              abilitiesOf(planning.trainer.value_or(Trainer::Schedc)).title,
              counted(planning.simulated, "schedule"));
  tabulate(training, planning.ranked, out);
  if (!planning.nearMisses.empty())
    tabulate(training, planning.nearMisses, out << "\nNear misses\n");
  printWinner(training, planning, out);
  if (!planning.trainer)
    printOtherTrainers(training, planning, out);
  else if (planning.trainer == Trainer::Megatron)
    out << text("  layout {0}\n", megatronLayout(training.model, planning.winner().split));
}

llvm::Expected<PlanAnswer> answerWithProgress(PlanRequest request, Warnings &warnings) {
  const ProgressLine progress(request);
  return answer(request, warnings);
}

llvm::Error runPlan(const PlanFlags &flags, Report &report) {
  llvm::Expected<PlanAnswer> result = answerWithProgress(flags.request, report.warnings);
  if (!result)
    return result.takeError();
  report.fields = fieldsOf(*result);
  print(result->training, result->planning, report.words());
  if (flags.folder.empty())
    return llvm::Error::success();

  llvm::Expected<std::vector<std::string>> paths = writePlan(*result, flags.folder);
  if (!paths)
    return paths.takeError();
  for (std::string &path : *paths)
    path = printable(path);
  report.words() << "\nWrote " << llvm::join(*paths, ", ") << '\n';
  if (result->planning.trainer.value_or(Trainer::Schedc) == Trainer::Schedc)
    report.words() << text("In schedc's runtime, load {0}: it holds the order of the transfers\n",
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

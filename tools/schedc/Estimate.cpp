#include "compiler/formats/CostsJson.h"
#include "tools/common/TextTable.h"
#include "tools/schedc/TrainingFlags.h"
#include "tools/schedc/TrainingReport.h"

namespace schedc {
namespace {

using namespace planner;

struct EstimateFlags : TrainingFlags {
  std::string schedule;
  std::string split = "even";
  std::string costsPath;
};

template <typename Items> struct Column {
  const char *name;
  double Items::*item;
};

constexpr auto timeColumns = std::to_array<Column<TimeItems>>({
    {"layers", &TimeItems::layers},
    {"embedding", &TimeItems::embedding},
    {"head", &TimeItems::head},
    {"recompute", &TimeItems::recomputation},
    {"collectives", &TimeItems::communication},
    {"host", &TimeItems::host},
    {"replicas", &TimeItems::replicaTraffic},
    {"optimizer", &TimeItems::optimizer},
    {"idle", &TimeItems::idle},
});

constexpr auto memoryColumns = std::to_array<Column<MemoryItems>>({
    {"layers", &MemoryItems::layers},
    {"embedding", &MemoryItems::embedding},
    {"head", &MemoryItems::head},
    {"activations", &MemoryItems::activations},
    {"workspace", &MemoryItems::workspace},
    {"buffers", &MemoryItems::buffers},
});

/// Prints a row for each rank, and returns the same for JSON.
template <typename Items>
llvm::json::Array itemise(const Estimate &estimate, Items RankEstimate::*items,
                          llvm::ArrayRef<Column<Items>> columns, double unit, const char *pattern,
                          llvm::raw_ostream &out) {
  TextTable table(std::string(columns.size() + 2, 'r'));
  std::vector<std::string> heading = {"rank"};
  for (const Column<Items> &column : columns)
    heading.emplace_back(column.name);
  heading.emplace_back("total");
  table.addRow(std::move(heading));

  llvm::json::Array ranks;
  for (const RankEstimate &rank : estimate.ranks) {
    std::vector<std::string> row = {std::to_string(ranks.size())};
    llvm::json::Object fields;
    double total = 0;
    for (const auto &[name, item] : columns) {
      const double value = rank.*items.*item / unit;
      row.push_back(value == 0 ? "-" : text(pattern, value));
      fields[name] = value;
      total += value;
    }
    row.push_back(text(pattern, total));
    table.addRow(std::move(row));
    ranks.push_back(std::move(fields));
  }
  table.print(out);
  return ranks;
}

void print(const Training &training, const Plan &plan, Report &report) {
  const Estimate &estimate = plan.estimate;
  const double limit = training.gpu.usableMemory();
  llvm::raw_ostream &out = report.words();
  out << headlineOf(training) << '\n'
      << describe(training, plan) << '\n'
      << text("{0}; layers by stage: {1}\n\n",
              counted(plan.source->shape().microbatches, "microbatch"), plan.split.str())
      << text("step {0} s, {1:F0} tokens/s for each GPU, MFU {2:P1}, idle {3:P1}\n",
              number(plan.seconds(), 4), estimate.tokensPerSecondPerGpu, estimate.mfu,
              estimate.idleShare());

  report.fields = fieldsOf(training, plan);
  reportShape(plan.source->shape(), report);
  report.fields["parameters"] = training.model.parameters();
  out << text("\nSeconds (rank {0} is the busiest)\n", estimate.busiestRank());
  report.fields["seconds_by_rank"] =
      itemise<TimeItems>(estimate, &RankEstimate::time, timeColumns, 1, "{0:F3}", out);
  out << text("\nGiB at the peak ({0} are usable)\n", number(limit / gibibyte, 4));
  report.fields["memory_gib_by_rank"] =
      itemise<MemoryItems>(estimate, &RankEstimate::memory, memoryColumns, gibibyte, "{0:F2}", out);
  if (!plan.fits)
    report.warnings.push_back({Code::Memory,
                               "this does not fit: " + explainOverflow(estimate, limit),
                               {},
                               estimate.fullestRank()});
}

llvm::Expected<Source> loadSchedule(llvm::StringRef name, dsl::Arguments arguments,
                                    Report &report) {
  llvm::Expected<Source> source = loadSource(name, arguments, report.warnings);
  if (!source) {
    Diagnostic failure = diagnosticOf(source.takeError());
    if (failure.code == Code::Usage || failure.code == Code::Limit)
      failure.notes.push_back(text("here -p is --pp, -v is --chunks, and the batch makes {0}",
                                   counted(*arguments.microbatches, "microbatch")));
    return refuse(std::move(failure));
  }
  if (source->schedule().isInference())
    return refuse({Code::Unsupported, quote(name) + " has no backward, so it trains nothing"});
  if (const std::string features = featuresOfVersion2(*source->schedule()); !features.empty())
    return refuse({Code::Unsupported,
                   text("estimate cannot cost {0}, which {1} has", features, quote(name))});
  return source;
}

llvm::Expected<Split> chooseSplit(llvm::StringRef word, const Workload &workload,
                                  const Forecaster::SourceRef &source, double memoryLimit) {
  const int stages = source->shape().stages();
  const std::optional<Grain> grain = grainNamed(word);
  if (grain || word == "even") {
    if (llvm::Error error = checkStageCount(workload.layers(), stages))
      return error;
    return grain ? searchSplit(workload, Forecaster(source), {*grain, memoryLimit}).split
                 : evenSplit(workload.layers(), stages);
  }
  llvm::Expected<Split> split = parseSplit(word);
  if (!split)
    return refuse(diagnosticOf(split.takeError()).note("or it is even, layers or half-layers"));
  if (llvm::Error error = checkCovers(*split, workload.layers(), stages))
    return error;
  return split;
}

llvm::Error runEstimate(const EstimateFlags &flags, Report &report) {
  llvm::Expected<Training> training = flags.load();
  if (!training)
    return training.takeError();
  const Layout layout = flags.fixed.completed();
  if (std::optional<Diagnostic> mistake = checkLayout(*training, layout))
    return refuse(std::move(*mistake));

  const std::string name =
      flags.schedule.empty() ? usualSchedule(flags.chunks.value_or(1)).str() : flags.schedule;
  llvm::Expected<Source> loaded =
      loadSchedule(name, {layout.pipeline, layout.microbatches(*training), flags.chunks}, report);
  if (!loaded)
    return loaded.takeError();
  const auto source = std::make_shared<const Source>(std::move(*loaded));

  Workload workload = workloadOf(*training, layout);
  auto profile = flags.loadProfile(workload.layers(), source->shape().stages());
  if (!profile)
    return profile.takeError();
  if (*profile)
    applyProfile(**profile, workload);

  llvm::Expected<Split> split =
      chooseSplit(flags.split, workload, source, training->gpu.usableMemory());
  if (!split)
    return split.takeError();
  llvm::Expected<Plan> plan =
      planOf(*training, {layout, workload}, printable(name), source, *split);
  if (!plan)
    return plan.takeError();
  if (flags.costsPath.empty() || !Report::isStandardOutput(flags.costsPath) || report.isJson)
    print(*training, *plan, report);
  if (flags.costsPath.empty())
    return llvm::Error::success();
  return report.deliver(flags.costsPath, [&](llvm::raw_ostream &out) {
    writeCosts(plan->estimate.costs, out);
    return llvm::Error::success();
  });
}

} // namespace

void addEstimateCommand(Cli &cli) {
  const auto flags = std::make_shared<EstimateFlags>();
  CLI::App &command =
      cli.add("estimate", "Estimate the time and memory of a model's training step on a cluster",
              "--model config.json --gpu h100-80gb --gpus 64 --tp 8 --pp 4 --micro-batch 1 "
              "--global-batch 128 --seq-len 8192",
              [&cli, flags] { return runEstimate(*flags, cli.report); });
  flags->addTo(command);
  command
      .add_option("--schedule", flags->schedule,
                  text("Any SOURCE (default: {0}, or {1} with more chunks)", usualSchedule(1),
                       usualSchedule(2)))
      ->type_name("SOURCE");
  command
      .add_option(
          "--split", flags->split,
          "even (the default); the best in layers or half-layers; or a list such as 20,21,20,19")
      ->type_name("SPLIT");
  command
      .add_option("--emit-costs", flags->costsPath, "Write the stages' costs, in seconds and bytes")
      ->type_name("FILE");
}

} // namespace schedc

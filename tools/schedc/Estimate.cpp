#include "planner/request/Fields.h"
#include "tools/common/TextTable.h"
#include "tools/schedc/TrainingFlags.h"
#include "tools/schedc/TrainingReport.h"

namespace schedc {
namespace {

using namespace planner;

struct EstimateFlags {
  EstimateRequest request;
  std::string costsPath;
};

/// Prints a row for each rank.
template <typename Items>
void itemise(const Estimate &estimate, Items RankEstimate::*items,
             llvm::ArrayRef<Column<Items>> columns, double unit, const char *pattern,
             llvm::raw_ostream &out) {
  TextTable table(std::string(columns.size() + 2, 'r'));
  std::vector<std::string> heading = {"rank"};
  for (const Column<Items> &column : columns)
    heading.emplace_back(column.name);
  heading.emplace_back("total");
  table.addRow(std::move(heading));

  for (const auto [index, rank] : llvm::enumerate(estimate.ranks)) {
    std::vector<std::string> row = {std::to_string(index)};
    double total = 0;
    for (const Column<Items> &column : columns) {
      const double value = rank.*items.*column.item / unit;
      row.push_back(value == 0 ? "-" : text(pattern, value));
      total += value;
    }
    row.push_back(text(pattern, total));
    table.addRow(std::move(row));
  }
  table.print(out);
}

void print(const Training &training, const Plan &plan, llvm::raw_ostream &out) {
  const Estimate &estimate = plan.estimate;
  const double limit = training.gpu.usableMemory();
  out << headlineOf(training) << '\n'
      << describe(training, plan) << '\n'
      << text("{0}; layers by stage: {1}\n\n",
              counted(plan.source->shape().microbatches, "microbatch"), plan.split.str())
      << text("step {0} s, {1:F0} tokens/s for each GPU, MFU {2:P1}, idle {3:P1}\n",
              number(plan.seconds(), 4), estimate.tokensPerSecondPerGpu, estimate.mfu,
              estimate.idleShare())
      << text("a real run is likely to take {0} to {1} s\n", number(estimate.stepRange[0], 3),
              number(estimate.stepRange[1], 3));

  out << text("\nSeconds (rank {0} is the busiest)\n", estimate.busiestRank());
  itemise<TimeItems>(estimate, &RankEstimate::time, timeColumns, 1, "{0:F3}", out);
  out << text("\nGiB at the peak ({0} are usable)\n", number(limit / gibibyte, 4));
  itemise<MemoryItems>(estimate, &RankEstimate::memory, memoryColumns, gibibyte, "{0:F2}", out);
  const auto fullest = std::ranges::max_element(estimate.ranks, {}, &RankEstimate::peakHostMemory);
  if (fullest->peakHostMemory > 0)
    out << text("\nEach GPU keeps up to {0:F2} GiB on its host\n",
                fullest->peakHostMemory / gibibyte);
}

llvm::Error runEstimate(const EstimateFlags &flags, Report &report) {
  llvm::Expected<EstimateAnswer> result = answer(flags.request, report.warnings);
  if (!result)
    return result.takeError();
  report.fields = fieldsOf(*result);
  if (flags.costsPath.empty() || !Report::isStandardOutput(flags.costsPath))
    print(result->training, result->plan, report.words());
  if (flags.costsPath.empty())
    return llvm::Error::success();
  return report.deliver(flags.costsPath, [&](llvm::raw_ostream &out) {
    writeCosts(result->plan.model, out);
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
  addFlags(command, flagsOf(flags->request));
  command
      .add_option("--emit-costs", flags->costsPath, "Write the stages' costs, in seconds and bytes")
      ->type_name("FILE");
}

} // namespace schedc

#include "planner/Estimate.h"

#include "compiler/lowering/PlanCollectives.h"
#include "planner/pricing/Collectives.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

double exposedReduce(const Workload &workload, const Load &rank) {
  return workload.overlapsReplicas ? exposedPart(rank.reduce, rank.backward) : rank.reduce;
}

double exposedGather(const Load &rank) { return exposedPart(rank.gather, rank.forward); }

/// The loads of one rank. `all` is the sum of the two ends of the model, if it has them, and its
/// layers.
struct RankLoads {
  Load all;
  Load embedding;
  Load head;
};

/// Seconds that the actions of a row take one after another.
struct RowTimes {
  double all = 0;
  double recomputing = 0;

  RowTimes(llvm::ArrayRef<Step> row, const Costs &costs) {
    for (const Step &step : row) {
      all += computes(step.action.pass) ? costs.timeOf(step.action) : 0;
      recomputing += step.action.pass == Pass::Recompute ? costs.timeOf(step.action) : 0;
    }
  }
};

TimeItems timeItems(const Workload &workload, const RankLoads &rank, int microbatches, RowTimes row,
                    double busy, double step) {
  const auto arithmetic = [&](const Load &load) {
    return microbatches * (load.time() - load.recomputation - load.communication - load.host);
  };
  const double hiddenInCells = row.all - busy;
  TimeItems items{.embedding = arithmetic(rank.embedding),
                  .head = arithmetic(rank.head),
                  .recomputation = microbatches * rank.all.recomputation + row.recomputing,
                  .communication =
                      rank.all.communication > 0
                          ? std::max(0.0, microbatches * rank.all.communication - hiddenInCells)
                          : 0,
                  .host = microbatches * rank.all.host,
                  .replicaTraffic = exposedReduce(workload, rank.all) + exposedGather(rank.all),
                  .optimizer = rank.all.update};
  items.layers = std::max(0.0, busy - items.embedding - items.head - items.recomputation -
                                   items.communication - items.host);
  items.idle = std::max(0.0, step - busy - items.replicaTraffic - items.optimizer);
  return items;
}

/// Three peaks of a rank: of its row alone, with the weights that it gathers, and with its buffers.
MemoryItems memoryItems(const RankLoads &rank, double alone, double gathering, double peak) {
  const Load &all = rank.all;
  const double gathered = (gathering - alone) / allocatedPerByte;
  return {.layers = std::max(0.0, all.state - rank.embedding.state - rank.head.state) + gathered,
          .embedding = rank.embedding.state,
          .head = rank.head.state,
          .activations = std::max(0.0, alone / allocatedPerByte - all.state - all.workspace),
          .workspace = all.workspace,
          .buffers = peak - gathering,
          .allocator = gathering - gathering / allocatedPerByte};
}

/// Each rank's peak of the activations that its layers offload themselves, with no O in the row.
std::vector<double> offloadedByModule(const SoundSchedule &schedule, llvm::ArrayRef<Load> stages) {
  if (llvm::none_of(stages, [](const Load &stage) { return stage.offloaded > 0; }))
    return std::vector<double>(schedule->shape.ranks);
  Costs costs(0);
  for (const Load &stage : stages)
    costs.stages.push_back({.activation = stage.offloaded, .retained = 0});
  return MemoryModel(schedule, costs).peaks();
}

template <typename Measure> int highestRank(const Estimate &estimate, Measure measure) {
  return static_cast<int>(std::ranges::max_element(estimate.ranks, {}, measure) -
                          estimate.ranks.begin());
}

} // namespace

int Estimate::fullestRank() const { return highestRank(*this, &RankEstimate::peakMemory); }

int Estimate::busiestRank() const {
  return highestRank(*this, [](const RankEstimate &rank) { return -rank.time.idle; });
}

double Estimate::idleShare() const {
  double idle = 0;
  for (const RankEstimate &rank : ranks)
    idle += rank.time.idle;
  return idle / (static_cast<double>(ranks.size()) * stepSeconds);
}

double stepSeconds(const Workload &workload, llvm::ArrayRef<Load> ranks,
                   llvm::ArrayRef<double> ends) {
  double reduced = 0;
  double updating = 0;
  for (const auto &[rank, end] : llvm::zip(ranks, ends)) {
    reduced = std::max(reduced, end + exposedReduce(workload, rank));
    updating = std::max(updating, rank.update + exposedGather(rank));
  }
  return reduced + updating;
}

llvm::Expected<Estimate> estimate(const Training &training, const Workload &workload,
                                  const Split &split, const Source &source) {
  const Shape &shape = source.shape();
  const std::vector<Load> stages = stageLoads(workload, split, shape);
  const std::vector<Load> ranks = rankLoads(stages, shape);
  Estimate result;
  result.costs = costsOf(workload, stages, shape);
  llvm::Expected<Figures> figures = simulate(source, result.costs);
  if (!figures)
    return figures.takeError();

  std::vector<double> ends;
  for (const RankFigures &rank : figures->ranks)
    ends.push_back(rank.active.end);
  result.makespan = figures->makespan();
  result.stepSeconds = stepSeconds(workload, ranks, ends);
  result.tokensPerSecondPerGpu =
      1.0 * training.globalBatch * training.sequence / training.gpus / result.stepSeconds;
  const double uncertainty = uncertaintyOf(training.model);
  result.stepRange = {result.stepSeconds / uncertainty, result.stepSeconds * uncertainty};
  const Load whole = workload.whole();
  result.mfu = (whole.forwardFlops + whole.backwardFlops) * shape.microbatches / shape.ranks /
               (training.gpu.flops * result.stepSeconds);

  const SoundSchedule &schedule = source.schedule();
  const std::vector<double> alone = MemoryModel(schedule, result.costs).peaks();
  const std::vector<double> gathering =
      result.costs.hasGathers()
          ? MemoryModel(schedule, result.costs, {}, planCollectives(*schedule, {.shard = true}))
                .peaks()
          : alone;
  const std::vector<double> onHost = offloadedByModule(schedule, stages);
  for (const auto [rank, own] : llvm::enumerate(figures->ranks)) {
    const auto holds = [&](int end) { return std::cmp_equal(rank, end); };
    const RankLoads loads = {ranks[rank],
                             holds(shape.rankOfStage.front()) ? workload.embedding : Load(),
                             holds(shape.rankOfStage.back()) ? headLoad(workload, shape) : Load()};
    result.ranks.push_back({timeItems(workload, loads, shape.microbatches,
                                      {schedule->row(static_cast<int>(rank)), result.costs},
                                      own.busy, result.stepSeconds),
                            memoryItems(loads, alone[rank], gathering[rank], own.peakMemory),
                            own.peakMemory, own.peakHostMemory + onHost[rank]});
  }
  return result;
}

std::string explainOverflow(const Estimate &estimate, double memoryLimit) {
  const int rank = estimate.fullestRank();
  const MemoryItems &memory = estimate.ranks[rank].memory;
  return text("rank {0} needs {1:F1} GiB of {2}: {3:F1} for weights and their state, {4:F1} for "
              "activations",
              rank, estimate.peakMemory() / gibibyte, number(memoryLimit / gibibyte, 4),
              (memory.layers + memory.embedding + memory.head) / gibibyte,
              memory.activations / gibibyte);
}

} // namespace schedc::planner

#include "planner/Estimate.h"

#include "planner/pricing/Collectives.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

double exposedReduce(const Workload &workload, const Load &rank) {
  return workload.overlapsReplicas ? exposedPart(rank.reduce, rank.backward) : rank.reduce;
}

double exposedGather(const Load &rank) { return exposedPart(rank.gather, rank.forward); }

/// `rank` is the sum of `embedding`, `head` and its layers.
TimeItems timeItems(const Workload &workload, const Load &rank, const Load &embedding,
                    const Load &head, int microbatches, double busy, double step) {
  const auto arithmetic = [&](const Load &load) {
    return microbatches * (load.time() - load.recomputation - load.communication - load.host);
  };
  TimeItems items{.embedding = arithmetic(embedding),
                  .head = arithmetic(head),
                  .recomputation = microbatches * rank.recomputation,
                  .communication = microbatches * rank.communication,
                  .host = microbatches * rank.host,
                  .replicaTraffic = exposedReduce(workload, rank) + exposedGather(rank),
                  .optimizer = rank.update};
  items.layers = std::max(0.0, busy - items.embedding - items.head - items.recomputation -
                                   items.communication - items.host);
  items.idle = std::max(0.0, step - busy - items.replicaTraffic - rank.update);
  return items;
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
  result.stepRange = {result.stepSeconds * 0.9, result.stepSeconds * 1.1};
  const Load whole = workload.whole();
  result.mfu = (whole.forwardFlops + whole.backwardFlops) * shape.microbatches / shape.ranks /
               (training.gpu.flops * result.stepSeconds);

  const std::vector<double> unbuffered = MemoryModel(source.schedule(), result.costs).peaks();
  for (int rank = 0; rank < shape.ranks; ++rank) {
    const Load &load = ranks[rank];
    const Load embedding = rank == shape.rankOfStage.front() ? workload.embedding : Load();
    const Load head = rank == shape.rankOfStage.back() ? headLoad(workload, shape) : Load();
    const double peak = figures->ranks[rank].peakMemory;
    result.ranks.push_back(
        {timeItems(workload, load, embedding, head, shape.microbatches, figures->ranks[rank].busy,
                   result.stepSeconds),
         {.layers = std::max(0.0, load.state - embedding.state - head.state),
          .embedding = embedding.state,
          .head = head.state,
          .activations = std::max(0.0, unbuffered[rank] - load.state - load.workspace),
          .workspace = load.workspace,
          .buffers = peak - unbuffered[rank]},
         peak});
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

#include "tools/schedc/TrainingReport.h"

namespace schedc {

using namespace planner;

std::string headlineOf(const Training &training) {
  return text("{0}B parameters on {1} x {2}, {3} of {4} a step, {5}",
              number(training.model.parameters() / 1e9, 3), training.gpus, training.gpu.name,
              counted(training.globalBatch, "sequence"), counted(training.sequence, "token"),
              wordFor(training.precision));
}

llvm::json::Object fieldsOf(const Training &training, const Plan &plan) {
  llvm::json::Array layers;
  for (const int halves : plan.split.halves)
    layers.push_back(halves / 2.0);
  llvm::json::Array peaks;
  for (const RankEstimate &rank : plan.estimate.ranks)
    peaks.push_back(rank.peakMemory / gibibyte);
  const Layout &layout = plan.layout;
  llvm::json::Object fields{{"tp", layout.tensor},
                            {"cp", layout.context},
                            {"pp", layout.pipeline},
                            {"dp", layout.data(training)},
                            {"ep", layout.expert},
                            {"chunks", plan.chunks()},
                            {"micro_batch", layout.microBatch},
                            {"microbatches", layout.microbatches(training)},
                            {"recompute", layout.recompute.str()},
                            {"optimizer_sharding", wordFor(layout.sharding)},
                            {"schedule", plan.scheduleName},
                            {"split", std::move(layers)},
                            {"step_seconds", plan.seconds()},
                            {"makespan", plan.estimate.makespan},
                            {"tokens_per_second_per_gpu", plan.estimate.tokensPerSecondPerGpu},
                            {"mfu", plan.estimate.mfu},
                            {"idle", plan.estimate.idleShare()},
                            {"peak_memory_gib", std::move(peaks)},
                            {"fits", plan.fits}};
  if (!plan.fits)
    fields["reason"] = explainOverflow(plan.estimate, training.gpu.usableMemory());
  return fields;
}

} // namespace schedc

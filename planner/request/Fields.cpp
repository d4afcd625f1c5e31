#include "planner/request/Fields.h"

#include "planner/models/Describe.h"

namespace schedc::planner {
namespace {

template <typename Items>
llvm::json::Array itemise(const Estimate &estimate, Items RankEstimate::*items,
                          llvm::ArrayRef<Column<Items>> columns, double unit) {
  llvm::json::Array ranks;
  for (const RankEstimate &rank : estimate.ranks) {
    llvm::json::Object fields;
    for (const auto &[name, item] : columns)
      fields[name] = rank.*items.*item / unit;
    ranks.push_back(std::move(fields));
  }
  return ranks;
}

llvm::json::Array gibibytesOf(const Estimate &estimate, double RankEstimate::*bytes) {
  llvm::json::Array ranks;
  for (const RankEstimate &rank : estimate.ranks)
    ranks.push_back(rank.*bytes / gibibyte);
  return ranks;
}

} // namespace

llvm::json::Object fieldsOf(const Training &training, const Plan &plan) {
  llvm::json::Array layers;
  for (const int halves : plan.split.halves)
    layers.push_back(halves / 2.0);
  const Layout &layout = plan.layout;
  const Estimate &estimate = plan.estimate;
  llvm::json::Object fields{
      {"gpus", training.gpus},
      {"global_batch", training.globalBatch},
      {"seq_len", training.sequence},
      {"precision", wordFor(training.precision)},
      {"sequence_parallel", training.hasSequenceParallelism},
      {"flash_attention", training.hasFlashAttention},
      {"dispatcher", wordFor(training.dispatcher)},
      {"cuda_graphs", wordFor(training.cudaGraphs)},
      {"prediction_layers", std::ssize(training.model.predictionLayers)},
      {"lora_rank", training.loraRank},
      {"frozen_layers", training.frozenLayers},
      {"image_tokens", training.imageTokens},
      {"tp", layout.tensor},
      {"cp", layout.context},
      {"pp", layout.pipeline},
      {"dp", layout.data(training)},
      {"ep", layout.expert},
      {"etp", layout.expertTensorDegree()},
      {"ep_overlap", layout.expertOverlap != ExpertOverlap::None},
      {"chunks", plan.chunks()},
      {"micro_batch", layout.microBatch},
      {"microbatches", layout.microbatches(training)},
      {"recompute", layout.recompute.str()},
      {"offload", layout.offloaded.str()},
      {"optimizer_sharding", wordFor(layout.sharding)},
      {"schedule", plan.scheduleName},
      {"split", std::move(layers)},
      {"step_seconds", plan.seconds()},
      {"step_seconds_range", llvm::json::Array(estimate.stepRange)},
      {"makespan", estimate.makespan},
      {"tokens_per_second_per_gpu", estimate.tokensPerSecondPerGpu},
      {"mfu", estimate.mfu},
      {"idle", estimate.idleShare()},
      {"peak_memory_gib", gibibytesOf(estimate, &RankEstimate::peakMemory)},
      {"peak_host_memory_gib", gibibytesOf(estimate, &RankEstimate::peakHostMemory)},
      {"fits", plan.fits}};
  if (!training.model.predictionLayers.empty())
    fields["prediction_stage"] = plan.split.predictionStage.value_or(plan.split.stages() - 1);
  if (!plan.fits)
    fields["reason"] = explainOverflow(estimate, plan.memoryLimit);
  return fields;
}

llvm::json::Object fieldsOf(const EstimateAnswer &answer) {
  const auto &[training, plan] = answer;
  llvm::json::Object fields = fieldsOf(training, plan);
  fields["ranks"] = plan.source->shape().ranks;
  fields["stages"] = plan.split.stages();
  fields["parameters"] = training.model.parameters();
  fields["prediction_parameters"] = training.model.predictionParameters();
  fields["model_layers"] = describeLayers(training.model);
  fields["seconds_by_rank"] =
      itemise<TimeItems>(plan.estimate, &RankEstimate::time, timeColumns, 1);
  fields["memory_gib_by_rank"] =
      itemise<MemoryItems>(plan.estimate, &RankEstimate::memory, memoryColumns, gibibyte);
  return fields;
}

} // namespace schedc::planner

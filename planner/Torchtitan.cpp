#include "planner/Torchtitan.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

/// TOML's strings have JSON's escapes, and need one for DEL too.
std::string tomlString(StringRef value) {
  const std::string json = text("{0}", llvm::json::Value(llvm::json::fixUTF8(value)));
  llvm::SmallVector<StringRef> pieces;
  StringRef(json).split(pieces, '\x7F');
  return llvm::join(pieces, "\\u007f");
}

std::string modulesByStage(const Split &split) {
  std::string list = "[\n";
  int layer = 0;
  for (int stage = 0; stage < split.stages(); ++stage) {
    std::vector<std::string> modules;
    if (stage == 0)
      modules.emplace_back("tok_embeddings");
    for (const int end = layer + split.halves[stage] / 2; layer < end; ++layer)
      modules.push_back(text("layers.{0}", layer));
    if (stage == split.stages() - 1)
      modules.insert(modules.end(), {"norm", "output"});
    list += "  [\"" + llvm::join(modules, "\", \"") + "\"],\n";
  }
  return list + "]";
}

/// torchtitan takes the order from the CSV, but the placement from the name of a PyTorch class.
StringRef classPlacedLike(const Plan &plan) {
  if (plan.chunks() == 1)
    return "1F1B";
  const Shape &shape = plan.source->shape();
  return shape == Shape::placed(Placement::Loop, shape.ranks, plan.chunks(), shape.microbatches)
             ? "Interleaved1F1B"
             : "ZBVZeroBubble";
}

} // namespace

std::string torchtitanOptions(const Training &training, const Plan &plan, StringRef schedulePath) {
  const Layout &layout = plan.layout;
  const bool isPipelined = layout.pipeline > 1;
  std::string options = text("# Estimated under FSDP: {0} s a step, {1:F1} GiB at the peak{2}.\n\n",
                             number(plan.seconds(), 4), plan.estimate.peakMemory() / gibibyte,
                             plan.fits ? "" : ", which does not fit");
  const auto set = [&](StringRef key, const auto &value) {
    options += text("{0} = {1}\n", key, value);
  };

  options += "[training]\n";
  set("seq_len", training.sequence);
  set("global_batch_size", training.globalBatch);
  // With no pipeline, microbatches are steps of gradient accumulation.
  set("local_batch_size", layout.microBatch * (isPipelined ? layout.microbatches(training) : 1));
  options += "\n[activation_checkpoint]\n";
  set("mode", tomlString(wordFor(layout.recompute)));
  if (layout.recompute == Recompute::Selective)
    set("selective_ac_option", tomlString("op"));
  options += "\n[parallelism]\n";
  set("data_parallel_shard_degree", layout.data(training));
  set("tensor_parallel_degree", layout.tensor);
  set("context_parallel_degree", layout.context);
  if (training.model.experts > 0) {
    set("expert_parallel_degree", layout.expert);
    set("expert_tensor_parallel_degree", layout.tensor);
  }
  set("pipeline_parallel_degree", layout.pipeline);
  if (isPipelined) {
    set("pipeline_parallel_microbatch_size", layout.microBatch);
    set("pipeline_parallel_schedule", tomlString(classPlacedLike(plan)));
    set("pipeline_parallel_schedule_csv", tomlString(schedulePath));
    set("module_fqns_per_model_part", modulesByStage(plan.split));
  }
  return options;
}

} // namespace schedc::planner

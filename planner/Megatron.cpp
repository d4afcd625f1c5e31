#include "planner/Megatron.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {
namespace {

/// Interleaving takes the microbatches in rounds. Megatron-LM's are of one size, but for a shorter
/// last one, and each has a microbatch for every rank. The library's differ in size by one at most,
/// with the longer first. Gives the size where both agree.
std::optional<int> roundSize(int ranks, int microbatches) {
  const int rounds = microbatches / ranks;
  if (rounds == 0)
    return std::nullopt;
  const int size = (microbatches + rounds - 1) / rounds;
  const int shortRounds = size * rounds - microbatches;
  return shortRounds <= 1 ? std::optional(size) : std::nullopt;
}

std::string layoutInFull(const Split &split) {
  std::vector<std::string> stages;
  stages.reserve(split.halves.size());
  for (const int halves : split.halves)
    stages.emplace_back(halves / 2, 't');
  return "E" + llvm::join(stages, "|") + "L";
}

bool splitsSequences(const Training &training, const Layout &layout) {
  return training.hasSequenceParallelism && layout.tensor > 1;
}

} // namespace

bool megatronCanRun(const Training &training, const Layout &layout, int chunks) {
  if (layout.sharding == Sharding::Fsdp)
    return false;
  if (chunks > 1 &&
      (layout.pipeline == 1 || !roundSize(layout.pipeline, layout.microbatches(training))))
    return false;
  if (splitsSequences(training, layout))
    return training.sequence % (layout.context * layout.tensor) == 0;
  // It trains experts under tensor parallelism only with sequence parallelism.
  return layout.tensor == 1 || training.model.experts == 0;
}

std::string megatronLayout(const Split &split) {
  assert(!split.cutsLayers() && "Megatron-LM cannot cut a layer");
  const auto layersOf = [](int halves) {
    return halves > 4 ? text("t*{0}", halves / 2) : std::string(halves / 2, 't');
  };
  std::string layout = "E";
  for (const auto &[halves, stages] : runsOf(llvm::ArrayRef(split.halves).drop_back()))
    layout += stages == 1 ? layersOf(halves) + "|" : text("({0}|)*{1}", layersOf(halves), stages);
  return layout + layersOf(split.halves.back()) + "L";
}

std::string megatronArguments(const Training &training, const Plan &plan) {
  const Layout &layout = plan.layout;
  std::vector<std::string> lines = {text("--tensor-model-parallel-size {0}", layout.tensor),
                                    text("--context-parallel-size {0}", layout.context),
                                    text("--pipeline-model-parallel-size {0}", layout.pipeline),
                                    text("--micro-batch-size {0}", layout.microBatch),
                                    text("--global-batch-size {0}", training.globalBatch),
                                    text("--seq-length {0}", training.sequence)};
  const auto addIf = [&](bool condition, std::string line) {
    if (condition)
      lines.push_back(std::move(line));
  };
  addIf(layout.pipeline > 1, "--pipeline-model-parallel-layout " + layoutInFull(plan.split));
  const int round =
      roundSize(layout.pipeline, layout.microbatches(training)).value_or(layout.pipeline);
  addIf(plan.chunks() > 1 && round != layout.pipeline,
        text("--microbatch-group-size-per-virtual-pipeline-stage {0}", round));
  addIf(training.model.experts > 0, text("--expert-model-parallel-size {0}", layout.expert));
  addIf(splitsSequences(training, layout), "--sequence-parallel");
  addIf(layout.recompute == Recompute::Selective, "--recompute-granularity selective");
  addIf(layout.recompute == Recompute::Full,
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
  addIf(layout.sharding == Sharding::Zero1,
        "--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather");
  return llvm::join(lines, "\n") + "\n";
}

} // namespace schedc::planner

#include "planner/Megatron.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {
namespace {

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
  // It interleaves the microbatches in rounds of one for each rank.
  if (chunks > 1 && (layout.pipeline == 1 || layout.microbatches(training) % layout.pipeline != 0))
    return false;
  if (splitsSequences(training, layout))
    return training.sequence % (layout.context * layout.tensor) == 0;
  // It trains experts under tensor parallelism only with sequence parallelism.
  return layout.tensor == 1 || training.model.experts() == 0;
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
  addIf(training.model.experts() > 0, text("--expert-model-parallel-size {0}", layout.expert));
  addIf(splitsSequences(training, layout), "--sequence-parallel");
  addIf(layout.recompute == Recompute::selective(), "--recompute-granularity selective");
  addIf(layout.recompute == Recompute::full(),
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
  addIf(layout.sharding == Sharding::Zero1,
        "--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather");
  return llvm::join(lines, "\n") + "\n";
}

} // namespace schedc::planner

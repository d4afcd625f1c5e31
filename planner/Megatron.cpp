#include "planner/Megatron.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {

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
  addIf(layout.pipeline > 1,
        text("--pipeline-model-parallel-layout '{0}'", megatronLayout(plan.split)));
  addIf(training.model.experts > 0, text("--expert-model-parallel-size {0}", layout.expert));
  addIf(training.hasSequenceParallelism && layout.tensor > 1, "--sequence-parallel");
  addIf(layout.recompute == Recompute::Selective, "--recompute-granularity selective");
  addIf(layout.recompute == Recompute::Full,
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
  addIf(layout.sharding == Sharding::Zero1,
        "--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather");
  return llvm::join(lines, "\n") + "\n";
}

} // namespace schedc::planner

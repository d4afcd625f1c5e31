#include "planner/trainers/Megatron.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {
namespace {

std::string endOfLayout(const Model &model) {
  return std::string(model.predictionLayers.size(), 'm') + "L";
}

/// With no `*`, which a shell would take for a wildcard.
std::string layoutInFull(const Model &model, const Split &split) {
  std::vector<std::string> stages;
  stages.reserve(split.halves.size());
  for (const int halves : split.halves)
    stages.emplace_back(halves / 2, 't');
  return "E" + llvm::join(stages, "|") + endOfLayout(model);
}

/// A hybrid model has a symbol for each half of a layer.
std::string hybridSymbols(llvm::ArrayRef<Layer> layers) {
  std::string symbols;
  for (const auto &[mixer, mlp] : layers) {
    if (mixer.kind != Mixer::Kind::None)
      symbols += mixer.kind == Mixer::Kind::Mamba ? 'M' : '*';
    if (mlp.isPresent())
      symbols += mlp.experts > 0 ? 'E' : '-';
  }
  return symbols;
}

/// A model with Mamba layers takes its stages from this, and refuses a layout.
std::string hybridPattern(const Model &model, const Split &split) {
  std::vector<std::string> stages;
  llvm::ArrayRef<Layer> rest = model.layers;
  for (const int halves : split.halves) {
    stages.push_back(hybridSymbols(rest.take_front(halves / 2)));
    rest = rest.drop_front(halves / 2);
  }
  std::string pattern = llvm::join(stages, "|");
  for (const Layer &layer : model.predictionLayers)
    pattern += "/" + hybridSymbols(layer);
  return pattern;
}

class ArgumentWriter {
public:
  ArgumentWriter(const Training &training, const Plan &plan)
      : training(training), model(training.model), layout(plan.layout), split(plan.split) {}

  std::string write() {
    add("--tensor-model-parallel-size {0}", layout.tensor);
    add("--context-parallel-size {0}", layout.context);
    add("--pipeline-model-parallel-size {0}", layout.pipeline);
    add("--micro-batch-size {0}", layout.microBatch);
    add("--global-batch-size {0}", training.globalBatch);
    add("--seq-length {0}", training.sequence);
    addStages();
    if (model.experts() > 0)
      addExperts();
    if (training.hasSequenceParallelism && layout.tensor > 1)
      add("--sequence-parallel");
    addRecomputation();
    if (!layout.offloaded.empty())
      add("--fine-grained-activation-offloading --offload-modules {0}",
          llvm::join(layout.offloaded.names(), " "));
    addCudaGraphs();
    if (layout.sharding == Sharding::Zero1)
      add("--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather");
    return lines;
  }

private:
  void add(const char *pattern, const auto &...values) { lines += text(pattern, values...) + "\n"; }

  void addStages() {
    if (!model.predictionLayers.empty())
      add("--mtp-num-layers {0}", model.predictionLayers.size());
    if (layout.pipeline == 1)
      return;
    if (llvm::any_of(model.layers,
                     [](const Layer &layer) { return layer.mixer.kind == Mixer::Kind::Mamba; }))
      add("--hybrid-layer-pattern {0}", hybridPattern(model, split));
    else
      add("--pipeline-model-parallel-layout {0}", layoutInFull(model, split));
  }

  void addExperts() {
    add("--expert-model-parallel-size {0}", layout.expert);
    add("--expert-tensor-parallel-size {0}", layout.expertTensorDegree());
    add("--moe-grouped-gemm");
    // The flexible dispatcher needs a group to send to.
    if (training.dispatcher == Dispatcher::AllToAll ||
        layout.expert * layout.expertTensorDegree() == 1)
      add("--moe-token-dispatcher-type alltoall");
    else
      add("--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend {0}",
          wordFor(training.dispatcher));
    if (layout.expertOverlap != ExpertOverlap::None)
      add("--overlap-moe-expert-parallel-comm");
  }

  void addRecomputation() {
    const Recompute recompute = layout.recompute;
    if (recompute.layers > 0)
      add("--recompute-granularity full --recompute-method {0} --recompute-num-layers {1}",
          recompute.countsLayers() ? "block" : "uniform",
          recompute.countsLayers() ? recompute.layers : 1);
    else if (recompute == Recompute::selective())
      add("--recompute-granularity selective");
    else if (!recompute.modules.empty())
      add("--recompute-granularity selective --recompute-modules {0}",
          llvm::join(recompute.modules.names(), " "));
  }

  void addCudaGraphs() {
    if (training.cudaGraphs == CudaGraphs::Full)
      add("--cuda-graph-impl full_iteration --no-check-for-nan-in-loss-and-grad");
    else if (training.cudaGraphs == CudaGraphs::Partial)
      add("--cuda-graph-impl transformer_engine --cuda-graph-scope attn {0}",
          model.experts() > 0 ? "moe_router moe_preprocess" : "mlp");
  }

  const Training &training;
  const Model &model;
  const Layout &layout;
  const Split &split;
  std::string lines;
};

} // namespace

std::string megatronLayout(const Model &model, const Split &split) {
  assert(!split.cutsLayers() && "Megatron-LM cannot cut a layer");
  const auto layersOf = [](int halves) {
    return halves > 4 ? text("t*{0}", halves / 2) : std::string(halves / 2, 't');
  };
  std::string layout = "E";
  for (const auto &[halves, stages] : runsOf(llvm::ArrayRef(split.halves).drop_back()))
    layout += stages == 1 ? layersOf(halves) + "|" : text("({0}|)*{1}", layersOf(halves), stages);
  return layout + layersOf(split.halves.back()) + endOfLayout(model);
}

std::string megatronArguments(const Training &training, const Plan &plan) {
  return ArgumentWriter(training, plan).write();
}

std::string megatronKernelArguments(const Training &training) {
  // In the order of `Precision`. Its default recipe for FP8 cannot recompute norms or activations.
  constexpr std::array precisions = {
      "--bf16", "--fp16", "--bf16 --fp8-format hybrid --fp8-recipe tensorwise",
      "--bf16 --fp8-format e4m3 --fp8-recipe mxfp8", "--bf16 --fp4-format e2m1 --fp4-recipe nvfp4"};
  return text("{0}\n{1}", precisions[static_cast<size_t>(training.precision)],
              training.hasFlashAttention ? "" : "--attention-backend unfused\n");
}

} // namespace schedc::planner

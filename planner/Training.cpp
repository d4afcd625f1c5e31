#include "planner/Training.h"

namespace schedc::planner {

namespace {

/// Nothing if all is well.
using Mistake = std::optional<std::string>;

Mistake checkSettings(const Training &training) {
  const Model &model = training.model;
  if (matmulRate(training.gpu, training.precision) == 0)
    return text("{0} has no {1}", quote(training.gpu.name), wordFor(training.precision));
  if (training.frozenLayers > model.depth())
    return text("cannot freeze {0} of {1}", training.frozenLayers, counted(model.depth(), "layer"));
  if (training.imageTokens > 0 && !model.visionTower)
    return "this model has no vision tower to make image tokens";
  if (training.imageTokens > training.sequence)
    return text("{0} do not fit in a sequence of {1}", counted(training.imageTokens, "image token"),
                training.sequence);
  return std::nullopt;
}

Mistake checkDegrees(const Training &training, const Layout &layout) {
  if (training.gpus % layout.tensor != 0 ||
      training.gpus / layout.tensor % (int64_t{layout.context} * layout.pipeline) != 0)
    return text("tp x cp x pp = {0} x {1} x {2} does not divide {3}", layout.tensor, layout.context,
                layout.pipeline, counted(training.gpus, "GPU"));
  for (const Layer &layer : training.model.layers) {
    const Mixer &mixer = layer.mixer;
    if (mixer.heads % layout.tensor != 0)
      return text("tp {0} does not divide the {1} attention heads", layout.tensor, mixer.heads);
    if (mixer.keyHeads % layout.tensor != 0 && layout.tensor % mixer.keyHeads != 0)
      return text("tp {0} neither divides the {1} key/value heads nor is a multiple of them",
                  layout.tensor, mixer.keyHeads);
  }
  if (layout.context > 1 && training.sequence % (2 * layout.context) != 0)
    return text("cp {0} cuts a sequence into {1} equal parts, which {2} tokens do not allow",
                layout.context, 2 * layout.context, training.sequence);
  if (training.globalBatch % (int64_t{layout.data(training)} * layout.microBatch) != 0)
    return text("dp x micro-batch = {0} x {1} does not divide the global batch of {2}",
                layout.data(training), layout.microBatch, training.globalBatch);
  return std::nullopt;
}

Mistake checkExperts(const Training &training, const Layout &layout) {
  const int experts = training.model.experts();
  if (std::max(experts, 1) % layout.expert != 0)
    return text("ep {0} does not divide the model's {1}", layout.expert,
                counted(experts, "expert"));
  if (experts == 0)
    return std::nullopt;
  const int expertTensor = layout.expertTensorDegree();
  if (expertTensor == layout.tensor) {
    if (layout.replicas(training) % layout.expert != 0)
      return text("ep {0} does not divide dp x cp = {1}", layout.expert, layout.replicas(training));
    return std::nullopt;
  }
  const int inStage = training.gpus / layout.pipeline;
  if (inStage % (int64_t{layout.expert} * expertTensor) != 0)
    return text("ep x etp = {0} x {1} does not divide a stage's {2}", layout.expert, expertTensor,
                counted(inStage, "GPU"));
  if (layout.tensor > 1 && !training.hasSequenceParallelism)
    return text("etp {0} differs from tp {1}, which needs sequence parallelism", expertTensor,
                layout.tensor);
  return std::nullopt;
}

} // namespace

double matmulRate(const Gpu &gpu, Precision precision) {
  switch (precision) {
  case Precision::Fp8:
    return gpu.fp8Flops * gpu.fp8Efficiency;
  case Precision::Mxfp8:
    return gpu.fp8Flops * gpu.mxfp8Efficiency;
  case Precision::Nvfp4:
    return gpu.fp4Flops * gpu.fp4Efficiency;
  default:
    return gpu.flops * gpu.matmulEfficiency;
  }
}

std::optional<Diagnostic> checkLayout(const Training &training, const Layout &layout) {
  Mistake mistake = checkSettings(training);
  if (!mistake)
    mistake = checkDegrees(training, layout);
  if (!mistake)
    mistake = checkExperts(training, layout);
  if (!mistake)
    return std::nullopt;
  return Diagnostic{Code::Usage, std::move(*mistake)};
}

std::string degreesOf(const Training &training, const Layout &layout) {
  std::string degrees = text("tp {0}, cp {1}, pp {2}, dp {3}", layout.tensor, layout.context,
                             layout.pipeline, layout.data(training));
  if (training.model.experts() == 0)
    return degrees;
  degrees += text(", ep {0}", layout.expert);
  if (layout.expertTensorDegree() != layout.tensor)
    degrees += text(", etp {0}", layout.expertTensorDegree());
  return degrees;
}

llvm::StringRef usualSchedule(int64_t chunks) {
  return chunks == 1 ? SCHEDC_USUAL_SCHEDULE : SCHEDC_USUAL_CHUNKED_SCHEDULE;
}

} // namespace schedc::planner

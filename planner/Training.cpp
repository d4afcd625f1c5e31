#include "planner/Training.h"

namespace schedc::planner {

std::optional<Diagnostic> checkLayout(const Training &training, const Layout &layout) {
  const auto because = [](std::string reason) {
    return Diagnostic{Code::Usage, std::move(reason)};
  };
  const Model &model = training.model;
  if (training.precision == Precision::Fp8 && training.gpu.fp8Flops == 0)
    return because(quote(training.gpu.name) + " has no fp8");
  if (training.gpus % layout.tensor != 0 ||
      training.gpus / layout.tensor % (int64_t{layout.context} * layout.pipeline) != 0)
    return because(text("tp x cp x pp = {0} x {1} x {2} does not divide {3}", layout.tensor,
                        layout.context, layout.pipeline, counted(training.gpus, "GPU")));
  if (model.heads % layout.tensor != 0)
    return because(
        text("tp {0} does not divide the {1} attention heads", layout.tensor, model.heads));
  if (model.keyValueHeads % layout.tensor != 0 && layout.tensor % model.keyValueHeads != 0)
    return because(text("tp {0} neither divides the {1} key/value heads nor is a multiple of them",
                        layout.tensor, model.keyValueHeads));
  if (layout.context > 1 && training.sequence % (2 * layout.context) != 0)
    return because(
        text("cp {0} cuts a sequence into {1} equal parts, which {2} tokens do not allow",
             layout.context, 2 * layout.context, training.sequence));
  if (training.globalBatch % (int64_t{layout.data(training)} * layout.microBatch) != 0)
    return because(text("dp x micro-batch = {0} x {1} does not divide the global batch of {2}",
                        layout.data(training), layout.microBatch, training.globalBatch));
  if (std::max(model.experts, 1) % layout.expert != 0)
    return because(text("ep {0} does not divide the model's {1}", layout.expert,
                        counted(model.experts, "expert")));
  if (layout.replicas(training) % layout.expert != 0)
    return because(
        text("ep {0} does not divide dp x cp = {1}", layout.expert, layout.replicas(training)));
  return std::nullopt;
}

std::string degreesOf(const Training &training, const Layout &layout) {
  return text("tp {0}, cp {1}, pp {2}, dp {3}", layout.tensor, layout.context, layout.pipeline,
              layout.data(training)) +
         (training.model.experts > 0 ? text(", ep {0}", layout.expert) : "");
}

llvm::StringRef usualSchedule(int64_t chunks) {
  return chunks == 1 ? SCHEDC_USUAL_SCHEDULE : SCHEDC_USUAL_CHUNKED_SCHEDULE;
}

} // namespace schedc::planner

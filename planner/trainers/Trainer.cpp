#include "planner/trainers/Trainer.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

using enum Module;

/// What `Abilities` rules out.
Refusal checkAbilities(const Abilities &can, const Training &training, const Layout &layout) {
  if (!llvm::is_contained(can.shardings, layout.sharding))
    return layout.sharding == Sharding::Fsdp ? "it has no FSDP" : "it always shards with FSDP";
  if (!can.recomputesParts && !layout.recompute.isNamed())
    return "its recomputation is none, selective or full";
  if (!can.offloadsModules && !layout.offloaded.empty())
    return "only Megatron-LM offloads by module";
  if (layout.expertOverlap != ExpertOverlap::None) {
    if (layout.expertOverlap != can.expertOverlap)
      return "it does not overlap the traffic to the experts";
    if (layout.expert == 1)
      return "with ep 1 there is no traffic to the experts to overlap";
  }
  if (!can.cutsExperts && training.model.experts() > 0 && layout.expertTensorDegree() > 1)
    return "it keeps each expert whole, so etp must be 1";
  return std::nullopt;
}

Refusal checkSchedc(const Training &training, const Layout &layout) {
  if (training.cudaGraphs != CudaGraphs::None && layout.pipeline > 1)
    return "only Megatron-LM has CUDA graphs in a pipeline";
  return std::nullopt;
}

Refusal checkTorchtitan(const Training &training, const Layout &layout) {
  const Model &model = training.model;
  if (training.precision == Precision::Fp16)
    return "it has no fp16";
  if (training.cudaGraphs == CudaGraphs::Partial)
    return "its CUDA graphs capture the whole step";
  if (training.cudaGraphs == CudaGraphs::Full && layout.expert > 1)
    return "a plan's expert parallelism cannot be captured in its CUDA graphs";
  if (model.isTied && layout.pipeline > 1)
    return "it has no pipeline for a model whose head is tied to the embedding";
  if (!model.predictionLayers.empty() && layout.pipeline > 1)
    return "it has no pipeline for a model with multi-token prediction";
  for (const Layer &layer : model.layers)
    if (layer.mixer.keyHeads % layout.tensor != 0)
      return text("tp {0} does not divide the {1}", layout.tensor,
                  counted(layer.mixer.keyHeads, "key/value head"));
  if (model.experts() > 0 && layout.expert % layout.tensor != 0)
    return text("its tensor neighbours hold different experts, so ep must be a multiple of tp {0}",
                layout.tensor);
  const int parts = (training.hasSequenceParallelism ? layout.tensor : 1) *
                    (layout.context > 1 ? 2 * layout.context : 1);
  if (training.sequence % parts != 0)
    return text("it cannot cut {0} into {1} equal parts", counted(training.sequence, "token"),
                parts);
  return checkSchedc(training, layout);
}

/// The rules of its `TransformerConfig`, of which the stricter where its releases differ.
Refusal checkMegatronModules(const Training &training, const Layout &layout) {
  const Model &model = training.model;
  const Modules recomputed = layout.recompute.modules;
  const bool repeatsRouting = layout.recompute.layers > 0 || recomputed.has(Moe);
  if (recomputed.has(MlaUpProj) && !modulesOf(model).has(MlaUpProj))
    return "it recomputes mla_up_proj only in a model with latent attention";
  if (recomputed.has(MoeAct) && model.experts() == 0)
    return "it recomputes moe_act only in a model with experts";
  if (layout.offloaded.has(AttnProj) && !layout.offloaded.has(CoreAttn))
    return "it offloads attn_proj only together with core_attn";
  if (recomputed.has(Moe) && layout.offloaded.hasAnyOf({ExpertFc1, MoeAct}))
    return "it cannot offload the experts' modules while it recomputes moe";
  if (layout.expertOverlap != ExpertOverlap::None && repeatsRouting)
    return "it cannot overlap the traffic to the experts while it recomputes moe or whole layers";
  if (layout.expertOverlap != ExpertOverlap::None && model.predictionLayers.size() > 1)
    return "it overlaps the traffic to the experts with one prediction layer at most";
  if (training.cudaGraphs == CudaGraphs::Partial && repeatsRouting)
    return "its partial CUDA graphs allow no recomputation of moe or of whole layers";
  if (training.cudaGraphs == CudaGraphs::Full && !layout.offloaded.empty())
    return "a plan cannot offload within its full CUDA graphs";
  return std::nullopt;
}

/// Likewise the stricter rules, for each kind of layer.
Refusal checkMegatronLayer(const Layer &layer, const Layout &layout) {
  using enum Mixer::Kind;
  const Mixer &mixer = layer.mixer;
  if (layer.mlp.hasExpertBiases && layout.expertTensorDegree() > 1)
    return "it takes experts with biases only with etp 1";
  if (mixer.summaryStride > 0 && (layout.tensor > 1 || layout.context > 1))
    return "it has no tensor or context parallelism for attention over summaries";
  if ((mixer.kind == Linear || mixer.kind == Sparse) && layout.context > 1)
    return "it has no context parallelism for linear or sparse attention";
  if (mixer.kind != Mamba)
    return std::nullopt;
  if (layout.expertOverlap != ExpertOverlap::None)
    return "it cannot overlap the traffic to the experts in a model with Mamba layers";
  if (mixer.heads % (layout.tensor * layout.context) != 0)
    return text("tp x cp does not divide the {0} of a Mamba layer", counted(mixer.heads, "head"));
  return std::nullopt;
}

Refusal checkMegatron(const Training &training, const Layout &layout) {
  const bool hasExperts = training.model.experts() > 0;
  if (training.loraRank > 0)
    return "it has no LoRA";
  if (hasExperts && training.cudaGraphs == CudaGraphs::Full &&
      training.dispatcher != Dispatcher::HybridEp)
    return "its full CUDA graphs capture experts only with the hybridep dispatcher";
  if (Refusal refusal = checkMegatronModules(training, layout))
    return refusal;
  for (const Layer &layer : training.model.layers)
    if (Refusal refusal = checkMegatronLayer(layer, layout))
      return refusal;
  if (layout.tensor == 1)
    return std::nullopt;
  if (hasExperts && !training.hasSequenceParallelism)
    return "it trains experts under tensor parallelism only with sequence parallelism";
  if (const int parts = layout.context * layout.tensor;
      training.hasSequenceParallelism && training.sequence % parts != 0)
    return text("it cannot cut {0} into {1} equal parts", counted(training.sequence, "token"),
                parts);
  return std::nullopt;
}

} // namespace

const Abilities &abilitiesOf(Trainer trainer) {
  static const std::array<Abilities, 3> all = {{
      {.title = "schedc's runtime",
       .runsAnySchedule = true,
       .evicts = true,
       .cutsLayers = true,
       .cutsExperts = true,
       .recomputesParts = true,
       .expertOverlap = ExpertOverlap::InCells,
       .shardings = {Sharding::Zero1, Sharding::Fsdp, Sharding::None}},
      {.title = "torchtitan", .runsAnySchedule = true, .shardings = {Sharding::Fsdp}},
      {.title = "Megatron-LM",
       .cutsExperts = true,
       .recomputesParts = true,
       .offloadsModules = true,
       .expertOverlap = ExpertOverlap::Paired,
       .shardings = {Sharding::Zero1, Sharding::None}},
  }};
  return all[static_cast<size_t>(trainer)];
}

Refusal refusalOf(Trainer trainer, const Training &training, const Layout &layout) {
  if (Refusal refusal = checkAbilities(abilitiesOf(trainer), training, layout))
    return refusal;
  constexpr std::array checks = {checkSchedc, checkTorchtitan, checkMegatron};
  return checks[static_cast<size_t>(trainer)](training, layout);
}

Refusal refusalOf(Trainer trainer, const Training &training, const Layout &layout,
                  Pattern pattern) {
  if (layout.expertOverlap == ExpertOverlap::InCells && !pattern.hasOverlappedCells)
    return "it overlaps the traffic to the experts only in a schedule's overlapped cells, which "
           "need a pipeline with two chunks";
  if (trainer != Trainer::Schedc && pattern.chunks > 1 && layout.pipeline == 1)
    return "it has chunks only in a pipeline";
  if (abilitiesOf(trainer).runsAnySchedule)
    return std::nullopt;
  if (!pattern.isUsual())
    return "it runs only its own two schedules";
  if (pattern.chunks == 1 && layout.pipeline > 1 && layout.expertOverlap != ExpertOverlap::None)
    return "in a pipeline it overlaps the traffic to the experts only with several chunks";
  if (pattern.chunks > 1 && layout.microbatches(training) % layout.pipeline != 0)
    return "it interleaves chunks only if the pipeline's ranks divide the microbatches";
  return std::nullopt;
}

Diagnostic cannotRun(Trainer trainer, llvm::StringRef refusal) {
  return {Code::Usage, text("{0} cannot run this job: {1}", abilitiesOf(trainer).title, refusal)};
}

} // namespace schedc::planner

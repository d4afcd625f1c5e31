#include "planner/trainers/Torchtitan.h"

#include "compiler/lowering/PlanCollectives.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

/// TOML's strings have JSON's escapes, and need one for DEL too. Python reads them as well.
std::string stringLiteral(StringRef value) {
  const std::string json = text("{0}", llvm::json::Value(llvm::json::fixUTF8(value)));
  llvm::SmallVector<StringRef> pieces;
  StringRef(json).split(pieces, '\x7F');
  return llvm::join(pieces, "\\u007f");
}

/// `head` has the names of the last stage's own modules, and `margin` begins each further line.
std::string modulesByStage(const Split &split, llvm::ArrayRef<StringRef> head, StringRef margin) {
  std::string list = "[\n";
  int layer = 0;
  for (int stage = 0; stage < split.stages(); ++stage) {
    std::vector<std::string> modules;
    if (stage == 0)
      modules.emplace_back("tok_embeddings");
    for (const int end = layer + split.halves[stage] / 2; layer < end; ++layer)
      modules.push_back(text("layers.{0}", layer));
    if (stage == split.stages() - 1)
      modules.insert(modules.end(), head.begin(), head.end());
    list += text("{0}  [\"{1}\"],\n", margin, llvm::join(modules, "\", \""));
  }
  return list + margin.str() + "]";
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

std::string settingsLeftToUser(const Training &training) {
  std::vector<std::string> settings;
  if (training.precision != Precision::Bf16)
    settings.push_back(text("{0} matmuls{1}", wordFor(training.precision),
                            training.precision == Precision::Fp8 ? ", which 0.4 has dropped" : ""));
  if (training.dispatcher != Dispatcher::AllToAll)
    settings.push_back(text("the {0} dispatcher", wordFor(training.dispatcher)));
  if (training.loraRank > 0)
    settings.push_back(text("LoRA of rank {0}", training.loraRank));
  if (training.frozenLayers > 0)
    settings.push_back(counted(training.frozenLayers, "frozen layer"));
  return llvm::join(settings, "; ");
}

std::string headingOf(const Training &training, const Plan &plan, StringRef release) {
  std::string heading =
      text("# For torchtitan {0}. Estimated under FSDP: {1} s a step, {2:F1} GiB at the peak{3}.\n",
           release, number(plan.seconds(), 4), plan.estimate.peakMemory() / gibibyte,
           plan.fits ? "" : ", which does not fit");
  if (const std::string settings = settingsLeftToUser(training); !settings.empty())
    heading += text("# That assumes what is yours to set in the model: {0}.\n", settings);
  if (const Refusal refusal = torchtitanRefusal(training, plan.layout))
    heading += text("# No layout that fits suits torchtitan: {0}.\n", *refusal);
  return heading + "\n";
}

/// Since 0.3, tensor neighbours hold different experts, and not a share of each. This leaves a GPU
/// the same amount of weights.
Layout withWholeExperts(const Training &training, Layout layout) {
  if (training.model.experts() > 0) {
    layout.expert *= layout.expertTensorDegree();
    layout.expertTensor = 1;
  }
  return layout;
}

bool splitsBackward(const Plan &plan) {
  return plan.layout.pipeline > 1 && plan.source->schedule().uses(Pass::Weight);
}

/// PyTorch's split backward fails under selective checkpointing. The plan's memory holds without
/// it, since torchtitan's attention kernels keep no scores.
Recompute recomputeUnderPyTorch(const Plan &plan) {
  const bool fails = plan.layout.recompute == Recompute::selective() && splitsBackward(plan);
  return fails ? Recompute::none() : plan.layout.recompute;
}

/// Collects lines of `key = value`, as both TOML and Python have them.
struct Settings {
  std::string lines;
  /// Stands before each key.
  std::string prefix;

  void set(StringRef key, const auto &value) {
    lines += text("{0}{1} = {2}\n", prefix, key, value);
  }

  void setBatchInSequences(const Training &training, const Layout &layout) {
    set("seq_len", training.sequence);
    set("global_batch_size", training.globalBatch);
    // With no pipeline, microbatches are steps of gradient accumulation.
    const int inStep = layout.pipeline > 1 ? layout.microbatches(training) : 1;
    set("local_batch_size", layout.microBatch * inStep);
  }

  void setBatchInTokens(const Training &training, const Layout &layout) {
    const int64_t sequence = training.sequence;
    set("max_context_length", sequence);
    set("num_tokens_per_train_step", training.globalBatch * sequence);
    set("num_tokens_per_microbatch_per_dp_rank", layout.microBatch * sequence);
  }

  void setDegrees(const Training &training, const Layout &layout) {
    set("data_parallel_replicate_degree", 1);
    set("data_parallel_shard_degree", layout.data(training));
    set("tensor_parallel_degree", layout.tensor);
    set("context_parallel_degree", layout.context);
    set("pipeline_parallel_degree", layout.pipeline);
  }
};

class ModuleWriter {
public:
  ModuleWriter(const Training &training, const Plan &plan, TorchtitanRelease release)
      : training(training), plan(plan), layout(plan.layout),
        isV03(release == TorchtitanRelease::V03),
        expertDegree(withWholeExperts(training, layout).expert) {}

  std::string write(StringRef scheduleName) {
    checkModel();
    body.lines += "\n";
    setTraining();
    setRecomputation(layout.recompute);
    setParallelism();
    if (layout.pipeline > 1) {
      setPipeline(scheduleName);
      chooseRuntime();
    }
    return headingOf(training, plan, isV03 ? "0.3" : "0.4") +
           (imports.empty() ? "" : imports + "\n") + "\ndef apply(config, with_schedc=True):\n" +
           body.lines + "    return config\n";
  }

private:
  static StringRef boolean(bool value) { return value ? "True" : "False"; }

  void refuseIf(StringRef condition, StringRef message) {
    body.lines +=
        text("    if {0}:\n        raise ValueError({1})\n", condition, stringLiteral(message));
  }

  void checkModel() {
    // torchtitan would drop the layers that the plan does not name.
    const int layers = training.model.depth();
    refuseIf(text("len(config.{0}model.layers) != {1}", isV03 ? "model_spec." : "", layers),
             "this plan is for a model of " + counted(layers, "layer"));
    if (isV03)
      return;
    // 0.4 builds these two into the model's configuration, so it is too late to change them.
    const StringRef hasSequenceParallelism = boolean(training.hasSequenceParallelism);
    if (layout.tensor > 1)
      refuseIf(text("{0}config.parallelism.enable_sequence_parallel",
                    training.hasSequenceParallelism ? "not " : ""),
               text("build the model with enable_sequence_parallel={0}", hasSequenceParallelism));
    if (training.model.experts() > 0)
      refuseIf(
          text("config.parallelism.expert_parallel_degree {0} 1", expertDegree > 1 ? "==" : ">"),
          text("build the model with expert_parallel_degree={0}", expertDegree));
  }

  void setTraining() {
    body.prefix = "    config.training.";
    if (isV03)
      body.setBatchInSequences(training, layout);
    else
      body.setBatchInTokens(training, layout);
    // Neither schedc's step nor the usual dispatcher of tokens to experts can be captured.
    if (layout.pipeline > 1 || expertDegree > 1)
      body.set("disable_cuda_graphs", boolean(true));
  }

  void setRecomputation(Recompute recompute) {
    const StringRef field = isV03 ? "activation_checkpoint" : "activation_remat";
    body.prefix = "    config.";
    if (recompute == Recompute::none()) {
      body.set(field, "None");
      return;
    }
    imports += text("from torchtitan.distributed import {0}\n", field);
    const bool isFull = recompute == Recompute::full();
    const StringRef policyOfV03 = isFull ? "FullAC.Config()" : "SelectiveAC.Config()";
    const StringRef policyOfV04 =
        isFull
            ? "FullActivationRematConfig()"
            : R"(ActivationRematConfig(save_regions=["*"], recompute_regions=["*inner_attention"]))";
    body.set(field, text("{0}.{1}", field, isV03 ? policyOfV03 : policyOfV04));
  }

  void setParallelism() {
    body.prefix = "    config.parallelism.";
    body.setDegrees(training, layout);
    body.set("expert_parallel_degree", expertDegree);
    if (isV03 && layout.tensor > 1)
      body.set("enable_sequence_parallel", boolean(training.hasSequenceParallelism));
  }

  void setPipeline(StringRef scheduleName) {
    imports.insert(0, "from pathlib import Path\n");
    if (isV03)
      body.set("pipeline_parallel_microbatch_size", layout.microBatch);
    else
      body.set("num_pp_microbatches", layout.microbatches(training));
    body.set("pipeline_parallel_schedule", stringLiteral(classPlacedLike(plan)));
    body.set("pipeline_parallel_schedule_csv",
             text("str(Path(__file__).with_name({0}))", stringLiteral(scheduleName)));
    body.set("pipeline_parallel_layers_per_stage", "None");
    // 0.4 would keep all of a rank's stages gathered, which takes more memory than is planned.
    if (!isV03 && plan.chunks() > defaultGatheredStages)
      body.set("pp_max_unsharded_active_stages", defaultGatheredStages);
    body.set(isV03 ? "module_fqns_per_model_part" : "pipeline_parallel_module_fqns_per_model_part",
             modulesByStage(plan.split, {"norm", "lm_head"}, "    "));
  }

  void chooseRuntime() {
    body.lines += R"(
    if with_schedc:
        import schedc.torchtitan

        return schedc.torchtitan.configure(config)
)";
    if (recomputeUnderPyTorch(plan) != layout.recompute)
      setRecomputation(recomputeUnderPyTorch(plan));
    if (!splitsBackward(plan))
      return;
    imports += "from torchtitan.components.loss import ChunkedLossWrapper\n";
    refuseIf("isinstance(config.loss, ChunkedLossWrapper.Config)",
             "under the chunked loss, PyTorch's split backward loses the gradient of the last "
             "norm: use schedc, or set loss = CrossEntropyLoss.Config(...)");
  }

  const Training &training;
  const Plan &plan;
  const Layout &layout;
  const bool isV03;
  const int expertDegree;
  std::string imports;
  Settings body;
};

} // namespace

Layout nearestInTorchtitan(const Training &training, Layout layout) {
  layout.sharding = Sharding::Fsdp;
  layout.expertOverlap = ExpertOverlap::None;
  layout.offloaded = {};
  if (!layout.recompute.isNamed())
    layout.recompute = Recompute::full();
  const Layout whole = withWholeExperts(training, layout);
  return checkLayout(training, whole) ? layout : whole;
}

Refusal torchtitanRefusal(const Training &training, const Layout &layout) {
  Layout whole = withWholeExperts(training, layout);
  whole.sharding = Sharding::Fsdp;
  if (training.model.experts() % whole.expert != 0)
    return text("ep x tp = {0} does not divide the {1}", whole.expert,
                counted(training.model.experts(), "expert"));
  if (checkLayout(training, whole))
    return "its whole experts need sequence parallelism";
  // What no other setting would mend is the better reason.
  if (Refusal refusal =
          refusalOf(Trainer::Torchtitan, training, nearestInTorchtitan(training, whole)))
    return refusal;
  return refusalOf(Trainer::Torchtitan, training, whole);
}

std::string torchtitanOptions(const Training &training, const Plan &plan, StringRef schedulePath) {
  const Layout &layout = plan.layout;
  Settings tables;
  tables.lines = headingOf(training, plan, "0.2") + "[training]\n";
  tables.setBatchInSequences(training, layout);
  tables.lines += "\n[activation_checkpoint]\n";
  const Recompute recompute = recomputeUnderPyTorch(plan);
  tables.set("mode", stringLiteral(recompute.str()));
  if (recompute == Recompute::selective())
    tables.set("selective_ac_option", stringLiteral("op"));
  tables.lines += "\n[parallelism]\n";
  tables.setDegrees(training, layout);
  if (training.model.experts() > 0) {
    tables.set("expert_parallel_degree", layout.expert);
    tables.set("expert_tensor_parallel_degree", layout.expertTensorDegree());
  }
  if (layout.pipeline > 1) {
    tables.set("pipeline_parallel_microbatch_size", layout.microBatch);
    tables.set("pipeline_parallel_schedule", stringLiteral(classPlacedLike(plan)));
    tables.set("pipeline_parallel_schedule_csv", stringLiteral(schedulePath));
    // torchtitan passes over a name that it does not know, and drops a module that has none here.
    tables.lines += "# The head is `output` in 0.2, and `lm_head` in later releases.\n";
    tables.set("module_fqns_per_model_part",
               modulesByStage(plan.split, {"norm", "output", "lm_head"}, ""));
  }
  return tables.lines;
}

std::string torchtitanModule(const Training &training, const Plan &plan, StringRef scheduleName,
                             TorchtitanRelease release) {
  return ModuleWriter(training, plan, release).write(scheduleName);
}

} // namespace schedc::planner

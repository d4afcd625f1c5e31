#include "planner/launch/MegatronJob.h"

#include "planner/launch/MegatronModel.h"
#include "planner/launch/MegatronSplit.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

/// Nobody reads more, and finding the line of each takes a pass over the file.
constexpr size_t mostWarnings = 100;

/// They change time or memory in a way that the estimate does not follow.
constexpr auto unmodelledFlags = std::to_array<StringRef>({
    "--activation-offload-fraction",
    "--cpu-offloading-num-layers",
    "--defer-embedding-wgrad-compute",
    "--distribute-saved-activations",
    "--first-last-layers-bf16",
    "--fp32-residual-connection",
    "--fp4-param-gather",
    "--fp8-param-gather",
    "--freeze-all-layers",
    "--grad-reduce-in-bf16",
    "--hierarchical-context-parallel-sizes",
    "--hybrid-context-parallel",
    "--microbatch-group-size-per-virtual-pipeline-stage",
    "--moe-expert-capacity-factor",
    "--moe-paged-stash",
    "--mtp-use-repeated-layer",
    "--no-overlap-p2p-communication",
    "--num-distributed-optimizer-instances",
    "--optimizer-cpu-offload",
    "--rampup-batch-size",
    "--step-batch-size-schedule",
    "--tensor-parallel-num-weight-shards",
    "--use-precision-aware-optimizer",
    "--use-tp-pp-dp-mapping",
    "--yaml-cfg",
});

/// What the command line has given wins, and the file's flags for it are then not even judged.
template <typename Value, typename Read> void fillIn(std::optional<Value> &value, Read read) {
  if (!value)
    value = read();
}

void fillInCounts(Arguments &arguments, EstimateRequest &request) {
  TrainingRequest &training = request.training;
  Fixed &fixed = request.run.fixed;
  for (const auto &[count, name] : {std::pair{&fixed.tensor, "--tensor-model-parallel-size"},
                                    {&fixed.context, "--context-parallel-size"},
                                    {&fixed.pipeline, "--pipeline-model-parallel-size"},
                                    {&fixed.expert, "--expert-model-parallel-size"},
                                    {&fixed.expertTensor, "--expert-tensor-parallel-size"},
                                    {&fixed.microBatch, "--micro-batch-size"},
                                    {&training.globalBatch, "--global-batch-size"},
                                    {&training.sequence, "--seq-length"}})
    if (!*count)
      *count = arguments.count(name);

  // These two are torchrun's.
  if (!training.gpus && arguments.mentions("--nnodes") && arguments.mentions("--nproc-per-node")) {
    const int perNode = *arguments.count("--nproc-per-node");
    training.gpus = perNode * *arguments.count("--nnodes", 1, mostCount / perNode);
  }
  if (!training.globalBatch && training.gpus) { // One microbatch for each replica.
    const Layout layout = fixed.completed();
    const int64_t replicas = *training.gpus / layout.tensor / layout.context / layout.pipeline;
    training.globalBatch = std::clamp<int64_t>(replicas * layout.microBatch, 1, mostCount);
    arguments.warn("--global-batch-size",
                   text("is absent, so it is {0}, as in Megatron-LM", *training.globalBatch),
                   Code::Usage);
  }
}

Precision precisionOf(Arguments &arguments) {
  if (arguments.has("--fp4-format"))
    return Precision::Nvfp4;
  if (arguments.has("--fp8-format")) {
    const auto recipe =
        arguments.choice("--fp8-recipe", {"delayed", "tensorwise", "blockwise", "mxfp8", "custom"});
    return recipe == "mxfp8" ? Precision::Mxfp8 : Precision::Fp8;
  }
  if (arguments.has("--fp16"))
    return Precision::Fp16;
  if (!arguments.has("--bf16"))
    arguments.warn("--bf16", "is absent, so Megatron-LM would train in 32 bits; this is for bf16");
  return Precision::Bf16;
}

bool hasFlashAttention(Arguments &arguments) {
  const auto backend =
      arguments.choice("--attention-backend", {"auto", "flash", "fused", "unfused", "local"});
  return backend != "unfused" && backend != "local" &&
         (arguments.word("--transformer-impl") != "local" || arguments.has("--use-flash-attn"));
}

Dispatcher dispatcherOf(Arguments &arguments, const Fixed &fixed) {
  constexpr StringRef typeFlag = "--moe-token-dispatcher-type";
  constexpr StringRef backendFlag = "--moe-flex-dispatcher-backend";
  const std::string type =
      arguments.choice(typeFlag, {"allgather", "alltoall", "alltoall_seq", "flex"})
          .value_or("allgather");
  if (type == "allgather" && fixed.expert > 1)
    arguments.warn(typeFlag, "allgather, Megatron-LM's default, is priced as alltoall");
  if (type != "flex")
    return Dispatcher::AllToAll;
  const std::string backend = arguments.word(backendFlag).value_or("deepep");
  if (backend != "deepep" && backend != "hybridep")
    arguments.warn(backendFlag, quote(backend) + " is priced as deepep");
  return backend == "hybridep" ? Dispatcher::HybridEp : Dispatcher::DeepEp;
}

CudaGraphs cudaGraphsOf(Arguments &arguments) {
  const std::string kind =
      arguments
          .choice("--cuda-graph-impl", {"none", "local", "transformer_engine", "full_iteration"})
          .value_or("none");
  if (kind == "none" && !arguments.has("--enable-cuda-graph") &&
      !arguments.has("--external-cuda-graph"))
    return CudaGraphs::None;
  std::vector<std::string> scopes = arguments.list("--cuda-graph-modules");
  llvm::append_range(scopes, arguments.list("--cuda-graph-scope"));
  const bool hasExperts = llvm::any_of(
      scopes, [](StringRef scope) { return scope == "moe" || scope.starts_with("full"); });
  return scopes.empty() || hasExperts ? CudaGraphs::Full : CudaGraphs::Partial;
}

/// Those of the flag's modules that `parse` knows. It warns of the others.
template <typename Parse> Modules modulesOf(Arguments &arguments, StringRef name, Parse parse) {
  Modules modules;
  for (const std::string &item : arguments.list(name)) {
    if (const std::optional<Modules> module = parse(item))
      modules = modules | *module;
    else
      arguments.warn(name, quote(item) + " is not modelled");
  }
  return modules;
}

Recompute recomputeOf(Arguments &arguments) {
  constexpr StringRef layersFlag = "--recompute-num-layers";
  const auto granularity = arguments.choice("--recompute-granularity", {"full", "selective"});
  const bool isSelective = arguments.has("--recompute-activations") || granularity == "selective";
  if (!isSelective && (granularity == "full" || arguments.has("--checkpoint-activations"))) {
    const std::optional<int> layers = arguments.count(layersFlag);
    if (arguments.choice("--recompute-method", {"uniform", "block"}) == "block") {
      if (!layers)
        arguments.fail("--recompute-method", text("block needs {0}", layersFlag));
      return Recompute::full(*layers);
    }
    if (layers > 1)
      arguments.warn(layersFlag, "is priced as 1: each layer keeps its own input");
    return Recompute::full();
  }

  Recompute recompute = isSelective ? Recompute::selective() : Recompute::none();
  if (isSelective && arguments.has("--recompute-modules"))
    recompute.modules =
        modulesOf(arguments, "--recompute-modules", [](StringRef item) -> std::optional<Modules> {
          const std::optional<Recompute> parsed = llvm::expectedToOptional(parseRecompute(item));
          return parsed && !parsed->modules.empty() ? std::optional(parsed->modules) : std::nullopt;
        });
  if (arguments.has("--moe-layer-recompute"))
    recompute.modules = recompute.modules | Modules{Module::Moe};
  return recompute;
}

Modules offloadedOf(Arguments &arguments) {
  if (!arguments.has("--fine-grained-activation-offloading"))
    return {};
  return modulesOf(arguments, "--offload-modules",
                   [](StringRef item) { return llvm::expectedToOptional(parseOffload(item)); });
}

Sharding shardingOf(Arguments &arguments) {
  if (arguments.has("--use-torch-fsdp2"))
    return Sharding::Fsdp;
  if (arguments.has("--use-megatron-fsdp") || arguments.has("--use-custom-fsdp")) {
    const std::string strategy =
        arguments
            .choice("--data-parallel-sharding-strategy",
                    {"no_shard", "optim", "optim_grads", "optim_grads_params"})
            .value_or("optim_grads_params");
    if (strategy == "optim_grads")
      arguments.warn("--data-parallel-sharding-strategy", "optim_grads is priced as optim");
    if (strategy == "optim_grads_params")
      return Sharding::Fsdp;
    return strategy == "no_shard" ? Sharding::None : Sharding::Zero1;
  }
  const bool isSharded = arguments.has("--use-distributed-optimizer");
  if (isSharded &&
      !(arguments.has("--overlap-grad-reduce") && arguments.has("--overlap-param-gather")))
    arguments.warn("--use-distributed-optimizer",
                   "is priced with --overlap-grad-reduce and --overlap-param-gather");
  if (!isSharded && arguments.has("--overlap-grad-reduce"))
    arguments.warn("--overlap-grad-reduce", "is modelled only with --use-distributed-optimizer");
  return isSharded ? Sharding::Zero1 : Sharding::None;
}

void fillInSettings(Arguments &arguments, EstimateRequest &request) {
  TrainingRequest &training = request.training;
  Fixed &fixed = request.run.fixed;
  fillIn(training.precision, [&] { return precisionOf(arguments); });
  fillIn(training.hasSequenceParallelism, [&] { return arguments.has("--sequence-parallel"); });
  fillIn(training.hasFlashAttention, [&] { return hasFlashAttention(arguments); });
  fillIn(training.dispatcher, [&] { return dispatcherOf(arguments, fixed); });
  fillIn(training.cudaGraphs, [&] { return cudaGraphsOf(arguments); });
  fillIn(training.predictionLayers, [&] { return predictionLayersOf(arguments); });
  fillIn(fixed.recompute, [&] { return recomputeOf(arguments); });
  fillIn(fixed.offloaded, [&] { return offloadedOf(arguments); });
  fillIn(fixed.sharding, [&] { return shardingOf(arguments); });
  fillIn(fixed.expertOverlap, [&] {
    return arguments.has("--overlap-moe-expert-parallel-comm") ? ExpertOverlap::Paired
                                                               : ExpertOverlap::None;
  });
}

void warnOfUnmodelled(Arguments &arguments) {
  for (const StringRef name : unmodelledFlags)
    if (arguments.mentions(name))
      arguments.warn(name, "changes the cost, but is not modelled");
  if (arguments.isKnown("--optimizer") && arguments.word("--optimizer") != "adam")
    arguments.warn("--optimizer", "is priced as adam");
}

} // namespace

llvm::Error fillInMegatronJob(const SourcePtr &file, EstimateRequest &request, Warnings &warnings) {
  llvm::Error outcome = attempt([&] {
    Arguments arguments(file, warnings);
    TrainingRequest &training = request.training;
    if (training.namesModel()) {
      training.model = orAbandon(loadModel(training));
      checkSizes(arguments, *training.model);
    } else {
      training.model = modelOf(arguments);
    }
    fillInCounts(arguments, request);
    fillInSettings(arguments, request);
    fillInSplit(arguments, *training.model, request.run);
    warnOfUnmodelled(arguments);
    arguments.warnOfMisspellings();
  });
  warnings.resize(std::min(warnings.size(), mostWarnings));
  return outcome;
}

} // namespace schedc::planner

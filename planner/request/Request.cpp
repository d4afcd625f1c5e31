#include "planner/request/Request.h"

#include "compiler/formats/Files.h"
#include "planner/LayoutString.h"
#include "planner/models/ReadModel.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

template <typename Value>
Flag parsedFlag(const char *name, const char *valueName, std::optional<Value> &value,
                llvm::Expected<Value> (*parse)(StringRef), const char *help) {
  return {name, valueName, help,
          [&value, parse](StringRef word) { value = orAbandon(parse(word)); }};
}

Flags trainingFlags(TrainingRequest &request) {
  return {
      wordFlag("--model", "FILE", request.modelPath, "A Hugging Face config.json"),
      wordFlag("--family", "FILE", request.familyPath,
               "A description of the model's family, for a type that is not built in"),
      wordFlag("--gpu", "GPU", request.gpu,
               llvm::join(builtInGpus(), ", ") + ", or a file of your own"),
      countFlag("--gpus", request.gpus, "GPUs in all"),
      countFlag("--global-batch", request.globalBatch, "Sequences in a step"),
      countFlag("--seq-len", request.sequence, "Tokens in a sequence"),
      choiceFlag("--precision", request.precision,
                 "The precision of the layers' matmuls (default: bf16)"),
      switchFlag("--sequence-parallel", request.hasSequenceParallelism,
                 "Shard the norms and the dropout along the sequence (default: on)"),
      switchFlag("--flash-attention", request.hasFlashAttention,
                 "Attention does not store its scores (default: on)"),
      choiceFlag("--dispatcher", request.dispatcher,
                 "What sends tokens to their experts (default: alltoall)"),
      choiceFlag("--cuda-graphs", request.cudaGraphs,
                 "What is captured; partial leaves the experts out (default: none)"),
      countFlag("--prediction-layers", request.predictionLayers,
                "Layers of multi-token prediction; 0 leaves them out (default: the config's)", 0,
                mostPredictionLayers),
      countFlag("--lora-rank", request.loraRank, "Train only adapters of this rank", 0),
      countFlag("--frozen-layers", request.frozenLayers, "Freeze the first N layers", 0),
      countFlag("--image-tokens", request.imageTokens,
                "Tokens of each sequence that the vision tower makes", 0),
  };
}

Flags layoutFlags(LayoutRequest &request) {
  Fixed &fixed = request.fixed;
  const auto storeOverlap = [&fixed](StringRef word) {
    fixed.expertOverlap = word == "true" ? ExpertOverlap::Paired : ExpertOverlap::None;
  };
  return {
      countFlag("--tp", fixed.tensor, "Degree of tensor parallelism"),
      countFlag("--cp", fixed.context, "Degree of context parallelism"),
      countFlag("--pp", fixed.pipeline, "Ranks in the pipeline"),
      countFlag("--ep", fixed.expert, "Degree of expert parallelism"),
      countFlag("--etp", fixed.expertTensor,
                "Degree of tensor parallelism within an expert (default: --tp)"),
      {"--ep-overlap", "", "Hide the traffic to the experts behind another microbatch",
       storeOverlap, Flag::Form::Switch},
      countFlag("--chunks", request.chunks, "Stages on each rank"),
      countFlag("--micro-batch", fixed.microBatch, "Sequences in a microbatch"),
      parsedFlag("--recompute", "none|selective|full|N|MODULE,...", fixed.recompute, parseRecompute,
                 "What the backward computes again; N is the first layers of each stage"),
      parsedFlag("--offload", "none|MODULE,...", fixed.offloaded, parseOffload,
                 "Modules whose activations wait on the host"),
      choiceFlag("--optimizer-sharding", fixed.sharding,
                 "Shard the optimizer (zero1), or the weights too (fsdp), over the replicas"),
      wordFlag("--profile", "FILE", request.profilePath,
               "Measured stage times: a costs file in seconds"),
      wordFlag("--profile-layers", "LIST", request.profileLayers,
               "Layers in each profiled stage, such as 0,2,0 (default: the model, split evenly)"),
  };
}

} // namespace

Flags flagsOf(TrainingRequest &training, LayoutRequest &layout) {
  Flags flags = trainingFlags(training);
  llvm::append_range(flags, layoutFlags(layout));
  return flags;
}

llvm::Expected<Model> loadModel(const TrainingRequest &request) {
  if (request.model)
    return *request.model;
  if (!request.config)
    return loadModel(request.modelPath, request.familyPath);
  llvm::Expected<SourcePtr> family =
      request.familyPath.empty() ? SourcePtr() : readTextFile(request.familyPath);
  if (!family)
    return family.takeError();
  return readModel(request.config, *family);
}

llvm::Expected<Training> loadTraining(const TrainingRequest &request) {
  for (const auto &[name, isGiven] : {std::pair{"--model", request.namesModel()},
                                      {"--gpu", !request.gpu.empty()},
                                      {"--gpus", request.gpus.has_value()},
                                      {"--global-batch", request.globalBatch.has_value()},
                                      {"--seq-len", request.sequence.has_value()}})
    if (!isGiven)
      return refuse({Code::Usage, text("{0} is required", name)});

  return attempt([&] {
    Training training{.model = orAbandon(loadModel(request)),
                      .gpu = orAbandon(loadGpu(request.gpu)),
                      .gpus = *request.gpus,
                      .globalBatch = *request.globalBatch,
                      .sequence = *request.sequence,
                      .precision = request.precision.value_or(Precision::Bf16),
                      .hasSequenceParallelism = request.hasSequenceParallelism.value_or(true),
                      .hasFlashAttention = request.hasFlashAttention.value_or(true),
                      .dispatcher = request.dispatcher.value_or(Dispatcher::AllToAll),
                      .cudaGraphs = request.cudaGraphs.value_or(CudaGraphs::None),
                      .loraRank = request.loraRank,
                      .frozenLayers = request.frozenLayers,
                      .imageTokens = request.imageTokens};
    if (request.predictionLayers)
      setPredictionLayers(training.model, *request.predictionLayers);
    return training;
  });
}

void setPredictionLayers(Model &model, int count) {
  const Layer like =
      (model.predictionLayers.empty() ? model.layers : model.predictionLayers).back();
  model.predictionLayers.resize(count, like);
}

llvm::Expected<std::optional<Profile>> loadProfile(const LayoutRequest &request, int layers,
                                                   std::optional<int> stages) {
  if (!request.profilePath.empty())
    return loadProfile(request.profilePath, request.profileLayers, layers, stages);
  if (!request.profileLayers.empty())
    return refuse({Code::Usage, "--profile-layers requires --profile"});
  return std::nullopt;
}

Fixed effectivePartOf(Fixed fixed, const Training &training, Warnings &warnings) {
  const auto warnIf = [&](bool isIdle, StringRef setting, StringRef reason) {
    if (isIdle)
      warnings.push_back({Code::Usage, text("{0} has no effect: {1}", setting, reason)});
  };

  const Modules present = modulesOf(training.model);
  for (const auto &[flag, modules] :
       {std::pair{"--recompute", fixed.recompute.value_or(Recompute::none()).modules},
        {"--offload", fixed.offloaded.value_or(Modules())}})
    for (const StringRef name : modules.names())
      warnIf(!llvm::is_contained(present.names(), name), text("{0} {1}", flag, name),
             "this model has no such module");

  const bool overlaps = fixed.expertOverlap.value_or(ExpertOverlap::None) != ExpertOverlap::None;
  if (training.model.experts() > 0)
    return fixed;
  for (const auto &[flag, isGiven] :
       {std::pair{"--etp", fixed.expertTensor > 1},
        {"--ep-overlap", overlaps},
        {"--dispatcher", training.dispatcher != Dispatcher::AllToAll}})
    warnIf(isGiven, flag, "this model has no experts");
  fixed.expertTensor = std::nullopt;
  fixed.expertOverlap = std::nullopt;
  return fixed;
}

std::optional<Grain> grainNamed(StringRef word) {
  return llvm::StringSwitch<std::optional<Grain>>(word)
      .Case("layers", Grain::Layers)
      .Case("half-layers", Grain::HalfLayers)
      .Default(std::nullopt);
}

} // namespace schedc::planner

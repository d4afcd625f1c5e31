#include "tools/schedc/TrainingFlags.h"

#include "planner/ReadModel.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

namespace schedc {

using namespace planner;

namespace {

CLI::Option *addCount(CLI::App &command, const char *name, std::optional<int> &count,
                      const char *help) {
  const auto store = [name, &count](int64_t value) {
    if (value < 1 || value > mostCount)
      throw CLI::ValidationError(name,
                                 text("must be from 1 to {0}, but it is {1}", mostCount, value));
    count = static_cast<int>(value);
  };
  return addIntegerFlag(command, name, store, help);
}

template <typename Enum>
void addChoice(CLI::App &command, const char *name, std::optional<Enum> &choice, const char *help) {
  const std::string words = llvm::join(namesOf(Enum()), "|");
  const auto store = [name, words, &choice](const std::string &word) {
    if (!(choice = valueNamed<Enum>(word)))
      throw CLI::ValidationError(name, text("expected {0}, found {1}", words, quote(word)));
  };
  command.add_option_function<std::string>(name, store, help)->type_name(words);
}

} // namespace

void TrainingFlags::addTo(CLI::App &command) {
  command.add_option("--model", modelPath, "A Hugging Face config.json")
      ->type_name("FILE")
      ->required();
  command.add_option("--gpu", gpuName, llvm::join(builtInGpus(), ", ") + ", or a file of your own")
      ->type_name("GPU")
      ->required();
  addCount(command, "--gpus", gpus, "GPUs in all")->required();
  addCount(command, "--global-batch", globalBatch, "Sequences in a step")->required();
  addCount(command, "--seq-len", sequence, "Tokens in a sequence")->required();
  addChoice(command, "--precision", precision, "Of the layers' matmuls (default: bf16)");
  command.add_flag("--no-sequence-parallel", lacksSequenceParallelism,
                   "Tensor neighbours each keep the whole residual stream");
  command.add_flag("--no-flash-attention", lacksFlashAttention, "Attention writes its scores out");

  addCount(command, "--tp", fixed.tensor, "Degree of tensor parallelism");
  addCount(command, "--cp", fixed.context, "Degree of context parallelism");
  addCount(command, "--pp", fixed.pipeline, "Ranks in the pipeline");
  addCount(command, "--ep", fixed.expert, "Degree of expert parallelism");
  addCount(command, "--chunks", chunks, "Stages on each rank");
  addCount(command, "--micro-batch", fixed.microBatch, "Sequences in a microbatch");
  const auto storeRecompute = [this](const std::string &word) {
    llvm::Expected<Recompute> recompute = parseRecompute(word);
    if (!recompute)
      throw CLI::ValidationError("--recompute", diagnosticOf(recompute.takeError()).fullMessage());
    fixed.recompute = *recompute;
  };
  command.add_option_function<std::string>("--recompute", storeRecompute,
                                           "What the backward computes again");
  addChoice(command, "--optimizer-sharding", fixed.sharding, "What replicas share out");

  CLI::Option *profile =
      command.add_option("--profile", profilePath, "Measured stage times: a costs file in seconds")
          ->type_name("FILE");
  command
      .add_option("--profile-layers", profileLayers,
                  "Layers in each profiled stage, such as 0,2,0 (default: the model, split evenly)")
      ->type_name("LIST")
      ->needs(profile);
}

llvm::Expected<Training> TrainingFlags::load() const {
  llvm::Expected<Model> model = loadModel(modelPath);
  if (!model)
    return model.takeError();
  llvm::Expected<Gpu> gpu = loadGpu(gpuName);
  if (!gpu)
    return gpu.takeError();
  return Training{*model,
                  std::move(*gpu),
                  *gpus,
                  *globalBatch,
                  *sequence,
                  precision.value_or(Precision::Bf16),
                  !lacksSequenceParallelism,
                  !lacksFlashAttention};
}

llvm::Expected<std::optional<Profile>> TrainingFlags::loadProfile(int layers,
                                                                  std::optional<int> stages) const {
  if (profilePath.empty())
    return std::nullopt;
  return planner::loadProfile(profilePath, profileLayers, layers, stages);
}

std::optional<Grain> grainNamed(llvm::StringRef word) {
  return llvm::StringSwitch<std::optional<Grain>>(word)
      .Case("layers", Grain::Layers)
      .Case("half-layers", Grain::HalfLayers)
      .Default(std::nullopt);
}

} // namespace schedc

#include "planner/ReadModel.h"

#include "compiler/Limits.h"
#include "compiler/formats/Files.h"
#include "compiler/formats/JsonReader.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

constexpr int mostLayers = 1'024;
constexpr int mostWidth = 1 << 24;

/// A config has any number of keys that mean nothing here, so it is read as a tree.
llvm::json::Object parseObject(const SourcePtr &file) {
  int64_t depth = 0;
  for (const char character : file->text) {
    depth = std::max<int64_t>(0, depth + (character == '{' || character == '[') -
                                     (character == '}' || character == ']'));
    if (depth > limits::nesting)
      abandon(pastLimit(limits::nesting, "levels of nesting", {file}));
  }
  llvm::Expected<llvm::json::Value> value = llvm::json::parse(file->text);
  if (!value) {
    // LLVM words it "[line:column, byte=offset]: reason".
    const std::string message = llvm::toString(value.takeError());
    const auto [place, reason] = StringRef(message).split("]: ");
    uint32_t offset = 0;
    place.split("byte=").second.getAsInteger(10, offset);
    JsonReader::fail({file, offset}, "this is not JSON: " + printable(reason.lower()));
  }
  if (!value->getAsObject())
    JsonReader::fail({file}, "expected an object, as in a Hugging Face config.json");
  return std::move(*value->getAsObject());
}

class Config {
public:
  explicit Config(const SourcePtr &file) : file(file), members(parseObject(file)) {}

  /// Null if `key` is absent or `null`.
  const llvm::json::Value *find(StringRef key) const {
    const llvm::json::Value *value = members.get(key);
    return value && !value->getAsNull() ? value : nullptr;
  }

  /// `key` if the file has it, and `otherwise` if not.
  StringRef either(StringRef key, StringRef otherwise) const { return find(key) ? key : otherwise; }

  int size(StringRef key, int most = mostWidth) const {
    const std::optional<int64_t> value = required(key).getAsInteger();
    if (!value || *value < 1 || *value > most)
      fail(key, text("must be a whole number from 1 to {0}", most));
    return static_cast<int>(*value);
  }
  int sizeOr(StringRef key, int fallback) const { return find(key) ? size(key) : fallback; }

  bool flagOr(StringRef key, bool fallback) const {
    const std::optional<bool> value = find(key) ? find(key)->getAsBoolean() : fallback;
    if (!value)
      fail(key, "must be true or false");
    return *value;
  }

  StringRef word(StringRef key) const {
    const std::optional<StringRef> value = required(key).getAsString();
    if (!value)
      fail(key, "must be a string");
    return *value;
  }

  Location placeOf(StringRef key) const {
    JsonReader json(file);
    return json.seekMember(key) ? json.here() : Location{file};
  }
  [[noreturn]] void fail(StringRef key, const std::string &predicate,
                         Code code = Code::Syntax) const {
    abandon({code, quote(key) + " " + predicate, placeOf(key)});
  }

private:
  const llvm::json::Value &required(StringRef key) const {
    if (!find(key))
      fail(key, "is missing from this model's config");
    return *find(key);
  }

  SourcePtr file;
  llvm::json::Object members;
};

/// The sizes of a model whose layers are all alike.
struct Sizes {
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  int keyValueHeads = 0;
  int headWidth = 0;
  int vocabulary = 0;
  int mlpWidth = 0;
  int experts = 0;
  int expertsPerToken = 0;
  int expertWidth = 0;
  int window = 0;
  int positions = 0;
  bool isGated = true;
  bool hasDropout = false;
  bool isTied = false;
};

Model modelOf(const Sizes &sizes) {
  using enum Matrix::Role;
  const int queries = sizes.heads * sizes.headWidth;
  const int keys = sizes.keyValueHeads * sizes.headWidth;
  const Layer layer{
      {.kind = sizes.window > 0 ? Mixer::Kind::Sliding : Mixer::Kind::Full,
       .heads = sizes.heads,
       .keyHeads = sizes.keyValueHeads,
       .keyWidth = sizes.headWidth,
       .valueWidth = sizes.headWidth,
       .reach = sizes.window,
       .matrices = {{In, sizes.hidden, queries},
                    {In, sizes.hidden, 2 * keys, sizes.keyValueHeads},
                    {Out, queries, sizes.hidden}}},
      {sizes.mlpWidth, sizes.experts, sizes.expertsPerToken, sizes.expertWidth, 0, sizes.isGated}};
  return {sizes.hidden,
          sizes.vocabulary,
          sizes.positions,
          sizes.hasDropout,
          sizes.isTied,
          std::vector(sizes.layers, layer),
          {},
          {}};
}

/// Requires `hidden` and `heads`.
int evenHeadWidth(const Config &config, const Sizes &model, StringRef headsKey) {
  if (model.hidden % model.heads != 0)
    config.fail(headsKey, text("must divide the hidden size, {0}", model.hidden));
  return model.hidden / model.heads;
}

Sizes readGpt2(const Config &config) {
  const StringRef headsKey = config.either("num_attention_heads", "n_head");
  Sizes model;
  model.layers = config.size(config.either("num_hidden_layers", "n_layer"), mostLayers);
  model.hidden = config.size(config.either("hidden_size", "n_embd"));
  model.heads = model.keyValueHeads = config.size(headsKey);
  model.headWidth = evenHeadWidth(config, model, headsKey);
  model.vocabulary = config.size("vocab_size");
  model.mlpWidth = config.sizeOr(config.either("intermediate_size", "n_inner"), 4 * model.hidden);
  model.positions = config.sizeOr(config.either("max_position_embeddings", "n_positions"), 0);
  model.isGated = false;
  model.hasDropout = true;
  model.isTied = config.flagOr("tie_word_embeddings", true);
  return model;
}

/// All of a Llama-like model but its MLP. Only Llama's own older files may leave out the
/// key/value heads, since Hugging Face gives each other family a default of its own.
Sizes readAttention(const Config &config) {
  constexpr StringRef groupsKey = "num_key_value_heads";
  Sizes model;
  model.layers = config.size("num_hidden_layers", mostLayers);
  model.hidden = config.size("hidden_size");
  model.heads = config.size("num_attention_heads");
  model.keyValueHeads = config.word("model_type") == "llama" ? config.sizeOr(groupsKey, model.heads)
                                                             : config.size(groupsKey);
  if (model.heads % model.keyValueHeads != 0)
    config.fail(groupsKey, text("must divide the {0} attention heads", model.heads));
  model.headWidth = config.find("head_dim") ? config.size("head_dim")
                                            : evenHeadWidth(config, model, "num_attention_heads");
  model.vocabulary = config.size("vocab_size");
  model.isTied = config.flagOr("tie_word_embeddings", false);
  if (config.flagOr("use_sliding_window", false))
    config.fail("use_sliding_window", "is not supported: all layers must be alike",
                Code::Unsupported);
  return model;
}

Sizes readLlama(const Config &config) {
  Sizes model = readAttention(config);
  model.mlpWidth = config.size("intermediate_size");
  return model;
}

Sizes readMistral(const Config &config) {
  Sizes model = readLlama(config);
  model.window = config.sizeOr("sliding_window", 0);
  return model;
}

Sizes readMixtral(const Config &config) {
  Sizes model = readMistral(config);
  model.expertWidth = std::exchange(model.mlpWidth, 0);
  model.experts = config.size("num_local_experts");
  model.expertsPerToken = config.size("num_experts_per_tok", model.experts);
  return model;
}

Sizes readQwenExperts(const Config &config) {
  constexpr const char *mixed = "mixes dense and expert layers, but all layers must be alike";
  if (config.sizeOr("decoder_sparse_step", 1) != 1)
    config.fail("decoder_sparse_step", mixed, Code::Unsupported);
  if (const auto *dense = config.find("mlp_only_layers"); dense && *dense != llvm::json::Array())
    config.fail("mlp_only_layers", mixed, Code::Unsupported);
  Sizes model = readAttention(config);
  model.mlpWidth = config.sizeOr("shared_expert_intermediate_size", 0);
  model.expertWidth = config.size("moe_intermediate_size");
  model.experts = config.size(config.either("num_local_experts", "num_experts"));
  model.expertsPerToken = config.size("num_experts_per_tok", model.experts);
  return model;
}

struct Family {
  StringRef type;
  Sizes (*read)(const Config &);
};

constexpr auto families = std::to_array<Family>({
    {"gpt2", readGpt2},
    {"llama", readLlama},
    {"mistral", readMistral},
    {"mixtral", readMixtral},
    {"qwen2", readLlama},
    {"qwen2_moe", readQwenExperts},
    {"qwen3", readLlama},
    {"qwen3_moe", readQwenExperts},
});

} // namespace

llvm::Expected<Model> readModel(const SourcePtr &file) {
  return attempt([&] {
    const Config config(file);
    const StringRef type = config.word("model_type");
    std::vector<StringRef> known;
    for (const Family &family : families) {
      if (family.type == type)
        return modelOf(family.read(config));
      known.push_back(family.type);
    }
    abandon(Diagnostic{Code::Unsupported, "unknown model type " + quote(type),
                       config.placeOf("model_type")}
                .note("the known types are " + llvm::join(known, ", ")));
  });
}

llvm::Expected<Model> loadModel(StringRef path) {
  llvm::Expected<SourcePtr> file =
      readTextFile(path.str() + (llvm::sys::fs::is_directory(path) ? "/config.json" : ""));
  if (!file)
    return file.takeError();
  return readModel(*file);
}

} // namespace schedc::planner

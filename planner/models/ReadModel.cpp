#include "planner/models/ReadModel.h"

#include "compiler/formats/Files.h"
#include "planner/models/Family.h"
#include "planner/models/Formula.h"
#include "planner/models/Scope.h"

#include "llvm/Support/FileSystem.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

constexpr int mostWidth = 1 << 24;
/// For a count of tokens, and for the heads of a matrix times their width.
constexpr int mostLength = 1 << 30;

int sizeOf(const Value &value, int most = mostWidth) { return value.wholeNumber(1, most); }
int sizeOrZero(const Value &value, int most = mostWidth) {
  return value.isNull() ? 0 : value.wholeNumber(0, most);
}

/// A section of a family, whose members can be used in each other's formulas.
class Section {
public:
  Section(const Scope &outer, const Value &members)
      : scope(outer.within(members)), members(members) {}

  /// Null if the family leaves it out, whatever keys the config has.
  Value operator[](StringRef key) { return members.has(key) ? scope[key] : members[key]; }

  double otherParameters() {
    const Value terms = members["other_parameters"];
    double sum = 0;
    for (const StringRef name : terms.keys())
      if (const Value term = scope.evaluate(terms[name]); !term.isNull())
        sum += term.wholeNumber(0, std::numeric_limits<int>::max());
    return sum;
  }

  Scope scope;
  const Value members;
};

/// Each is a role, its inputs, its outputs, and perhaps its heads. An empty one is left out.
std::vector<Matrix> readMatrices(Section &mixer) {
  const Value entries = mixer.members["matrices"];
  std::vector<Matrix> matrices;
  for (const StringRef name : entries.keys()) {
    const Value entry = entries[name];
    if (entry.isNull())
      continue;
    if (!entry.json().getAsArray() || entry.length() < 3 || entry.length() > 4)
      entry.reject("be [role, inputs, outputs] or [role, inputs, outputs, heads]");
    const auto size = [&](size_t index) {
      return index < entry.length()
                 ? mixer.scope.evaluate(entry.element(index)).wholeNumber(0, mostLength)
                 : 0;
    };
    const size_t role = entry.element(0).indexIn({"in", "down", "up", "out"});
    const Matrix matrix{static_cast<Matrix::Role>(role), size(1), size(2), size(3)};
    if (matrix.inputs > 0 && matrix.outputs > 0)
      matrices.push_back(matrix);
  }
  // Neighbours of one role that read the same width are priced as one matmul.
  std::ranges::stable_sort(
      matrices, {}, [](const Matrix &matrix) { return std::pair(matrix.role, matrix.inputs); });
  return matrices;
}

Mixer readMixer(Section &section) {
  using enum Mixer::Kind;
  constexpr std::array kinds = {Full, Sliding, Chunked, Sparse, Linear, Mamba};
  Mixer mixer;
  mixer.kind = kinds[section.members["kind"].indexIn(
      {"full", "sliding", "chunked", "sparse", "linear", "mamba"})];
  mixer.heads = sizeOf(section["heads"]);
  mixer.keyHeads = sizeOf(section["key_heads"]);
  if (mixer.heads % mixer.keyHeads != 0)
    section["key_heads"].reject(text("divide the {0} attention heads", mixer.heads));
  mixer.keyWidth = sizeOf(section["key_width"]);
  mixer.valueWidth = sizeOf(section["value_width"]);
  if (mixer.kind != Full && !mixer.isRecurrent())
    mixer.reach = sizeOf(section["reach"], mostLength);
  mixer.summaryStride = sizeOrZero(section["summary_stride"]);
  mixer.indexerWidth = sizeOrZero(section["indexer_width"]);
  mixer.matrices = readMatrices(section);
  return mixer;
}

Mlp readMlp(Section &section) {
  Mlp mlp{.isGated = section["gated"].flag()};
  if (section.members["experts"].isNull()) {
    mlp.width = sizeOf(section["width"]);
    return mlp;
  }
  mlp.experts = sizeOf(section["experts"]);
  mlp.expertsPerToken = sizeOf(section["experts_per_token"], mlp.experts);
  mlp.expertWidth = sizeOf(section["expert_width"]);
  mlp.hasExpertBiases = section["expert_biases"].flag();
  mlp.latentWidth = sizeOrZero(section["latent_width"]);
  mlp.width = sizeOrZero(section["width"]);
  const int groups = sizeOrZero(section["groups"]);
  if (groups > 1 && groups <= mlp.experts && sizeOf(section["groups_per_token"]) < groups) {
    mlp.expertGroups = groups;
    mlp.groupsPerToken = sizeOf(section["groups_per_token"]);
  }
  return mlp;
}

Layer readVisionLayer(Section &tower) {
  using enum Matrix::Role;
  const int hidden = sizeOf(tower["hidden"]);
  const int heads = sizeOf(tower["heads"], hidden);
  const int width = sizeOf(tower["head_width"], mostWidth / heads);
  const int chunk = sizeOrZero(tower["chunk"]);
  return {{.kind = chunk > 0 ? Mixer::Kind::Chunked : Mixer::Kind::Full,
           .heads = heads,
           .keyHeads = heads,
           .keyWidth = width,
           .valueWidth = width,
           .reach = chunk,
           .matrices = {{In, hidden, 3 * heads * width}, {Out, heads * width, hidden}}},
          {.width = sizeOf(tower["mlp_width"]), .isGated = tower["gated"].flag()}};
}

class ModelReader {
public:
  ModelReader(const Value &config, const Family &family)
      : config(config), family(family),
        language(scopeOf(family["keys"], family["defaults"]).within(family["let"]),
                 family["model"]) {}

  Model read() {
    Model model;
    const int depth = readDepth();
    model.hidden = sizeOf(language["hidden"]);
    model.vocabulary = sizeOf(language["vocabulary"]);
    model.positions = sizeOrZero(language["positions"]);
    model.residualStreams = std::max(sizeOrZero(language["residual_streams"], mostLayers), 1);
    model.isTied = language["tied"].flag();
    model.hasDropout = language["dropout"].flag();
    for (int index = 0; index < depth; ++index) {
      enterLayer(language, index);
      applyRefusals();
      model.layers.push_back(readLayer(language));
    }
    model.otherParameters = inLayers + language.otherParameters();

    // Unless the family says otherwise, a prediction layer is like the last of the others.
    Section prediction(language.scope, family["prediction"]);
    if (const int count = sizeOrZero(prediction["count"], mostLayers); count > 0)
      model.predictionLayers.assign(count, readLayer(prediction));
    model.visionTower = readVisionTower(model.hidden);
    return model;
  }

private:
  /// `place` is a formula for the object of the config that has the keys, or null for the whole.
  Scope scopeOf(const Value &place, const Value &defaults) const {
    Scope whole = Scope(config, defaults.with(nullptr)).define("config", config);
    return Scope(place.isNull() ? config : whole.evaluate(place), defaults)
        .define("config", config);
  }

  void enterLayer(Section &section, int index) const {
    section.scope.define("layer", section.members["layer"].with(index));
  }

  int readDepth() {
    const Value layers = language["layers"];
    if (layers.isDefault() && language["hidden"].isDefault())
      abandon(layers.complaint("is missing from this model's config, and so is its hidden size")
                  .note("absent keys get their defaults only if one of these two is given"));
    return sizeOf(layers, mostLayers);
  }

  void applyRefusals() {
    const Value rules = family["refuse"];
    for (const StringRef key : rules.keys())
      if (const Value rule = rules[key]; isTrue(language.scope.evaluate(rule["if"])))
        abandon(language.scope.evaluate(rule.with(key))
                    .complaint(printable(rule["because"].word()), Code::Unsupported));
  }

  /// Reads the one of `blocks` that `name` names, and adds up its other parameters.
  template <typename Block>
  Block readBlock(const Value &blocks, const Value &name, Block (*readFrom)(Section &)) {
    const std::vector<StringRef> names = blocks.keys();
    Section section(language.scope, blocks[names[name.indexIn(names)]]);
    Block block = section.members.keys().empty() ? Block() : readFrom(section);
    inLayers += section.otherParameters();
    return block;
  }

  Layer readLayer(Section &choices) {
    const auto choice = [&](StringRef key) {
      return choices.members.has(key) ? choices[key] : language[key];
    };
    return {readBlock(family["mixers"], choice("mixer"), readMixer),
            readBlock(family["mlps"], choice("mlp"), readMlp)};
  }

  std::optional<VisionTower> readVisionTower(int textHidden) const {
    const Value vision = family["vision"];
    if (vision.isNull())
      return std::nullopt;
    Section section(scopeOf(vision["keys"], vision["defaults"]), vision);
    section.scope.define("text_hidden", vision["text_hidden"].with(textHidden));
    const int depth = section["layers"].wholeNumber(0, mostLayers);
    if (depth == 0)
      return std::nullopt;
    VisionTower tower;
    tower.hidden = sizeOf(section["hidden"]);
    for (int index = 0; index < depth; ++index) {
      enterLayer(section, index);
      tower.layers.push_back(readVisionLayer(section));
    }
    tower.patchesPerToken = sizeOf(section["patches_per_token"]);
    tower.otherParameters = section.otherParameters();
    return tower;
  }

  const Value config;
  const Family &family;
  Section language;
  /// The other parameters of the layers read so far.
  double inLayers = 0;
};

} // namespace

llvm::Expected<Model> readModel(const SourcePtr &config, const SourcePtr &family) {
  return attempt([&] {
    const JsonFile file(config);
    const Value keys(file, file.root);
    return ModelReader(keys, Family(family ? family : builtInFamily(keys["model_type"]))).read();
  });
}

llvm::Expected<Model> loadModel(StringRef path, StringRef familyPath) {
  return attempt([&] {
    const SourcePtr config = orAbandon(
        readTextFile(path.str() + (llvm::sys::fs::is_directory(path) ? "/config.json" : "")));
    return orAbandon(
        readModel(config, familyPath.empty() ? nullptr : orAbandon(readTextFile(familyPath))));
  });
}

} // namespace schedc::planner

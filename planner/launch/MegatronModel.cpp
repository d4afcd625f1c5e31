#include "planner/launch/MegatronModel.h"

#include "compiler/Limits.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

/// These keep heads times a few widths within an `int`.
constexpr int mostHeads = 1 << 12;
constexpr int mostHeadWidth = 1 << 16;

constexpr auto flagsOfOtherLayers = std::to_array<StringRef>(
    {"--enable-mhc-connections", "--experimental-attention-variant",
     "--heterogeneous-layers-config-encoded-json", "--heterogeneous-layers-config-path",
     "--hybrid-attention-ratio", "--hybrid-layer-pattern", "--hybrid-override-pattern",
     "--linear-attention-type", "--spec"});

/// A list in Python, as in "[0]*3+[1]*58". Nothing if `rest` does not start with one.
std::optional<std::vector<bool>> readPattern(StringRef &rest, int depth = 0) {
  std::vector<bool> sum;
  do {
    std::vector<bool> term;
    if (rest.consume_front("[")) {
      for (unsigned entry = 0; !rest.consumeInteger(10, entry); rest.consume_front(","))
        term.push_back(entry != 0);
      if (!rest.consume_front("]"))
        return std::nullopt;
    } else {
      const bool opens = depth < limits::nesting && rest.consume_front("(");
      const auto inner = opens ? readPattern(rest, depth + 1) : std::nullopt;
      if (!inner || !rest.consume_front(")"))
        return std::nullopt;
      term = *inner;
    }
    uint16_t times = 1;
    if ((rest.consume_front("*") && rest.consumeInteger(10, times)) ||
        sum.size() + term.size() * times > mostLayers)
      return std::nullopt;
    for (; times > 0 && !term.empty(); --times)
      llvm::append_range(sum, term);
  } while (rest.consume_front("+"));
  return sum;
}

/// Which layers a flag picks: by a pattern, or by a period, whose meaning `picks` gives. An absent
/// flag picks all.
std::vector<bool> pickedLayers(Arguments &arguments, StringRef name, int layers,
                               bool (*picks)(int layer, int period)) {
  std::vector<bool> picked(layers, true);
  std::optional<std::string> word = arguments.word(name);
  if (!word)
    return picked;
  if (!StringRef(*word).contains('[')) {
    const int period = *arguments.count(name);
    for (int layer = 0; layer < layers; ++layer)
      picked[layer] = picks(layer, period);
    return picked;
  }
  std::erase(*word, ' ');
  StringRef rest = *word;
  const std::optional<std::vector<bool>> pattern = readPattern(rest);
  if (!pattern || !rest.empty() || std::ssize(*pattern) != layers)
    arguments.fail(name, text("must be a number, or a list such as [0]*3+[1]*58 with an entry for "
                              "each of the {0}",
                              counted(layers, "layer")));
  return *pattern;
}

int required(Arguments &arguments, StringRef name, int most = mostCount) {
  const std::optional<int> count = arguments.count(name, 1, most);
  if (!count)
    arguments.fail(name, "is absent, so the model is not known: add it, or give --model",
                   Code::Usage);
  return *count;
}

Mixer latentAttention(Arguments &arguments, int hidden, int heads) {
  using enum Matrix::Role;
  const int plain = arguments.count("--qk-head-dim", 1, mostHeadWidth).value_or(128);
  const int rotary = arguments.count("--qk-pos-emb-head-dim", 0, mostHeadWidth).value_or(64);
  const int value = arguments.count("--v-head-dim", 1, mostHeadWidth).value_or(128);
  const int keyRank = arguments.count("--kv-lora-rank").value_or(32);
  const int queries = heads * (plain + rotary);
  Mixer mixer{Mixer::Kind::Full, heads, heads, plain + rotary, value};
  const std::optional<int> queryRank = arguments.count("--q-lora-rank");
  mixer.matrices = {queryRank ? Matrix{Down, hidden, *queryRank} : Matrix{In, hidden, queries},
                    {Down, hidden, keyRank + rotary},
                    {Up, keyRank, heads * (plain + value)}};
  if (queryRank)
    mixer.matrices.push_back({Up, *queryRank, queries});
  mixer.matrices.push_back({Out, heads * value, hidden});
  return mixer;
}

Mixer attention(Arguments &arguments, int hidden) {
  using enum Matrix::Role;
  const int heads = required(arguments, "--num-attention-heads", mostHeads);
  if (arguments.has("--multi-latent-attention"))
    return latentAttention(arguments, hidden, heads);
  const int groups = arguments.has("--group-query-attention")
                         ? arguments.count("--num-query-groups").value_or(1)
                         : heads;
  if (heads % groups != 0)
    arguments.fail("--num-query-groups", text("must divide the {0} attention heads", heads));
  const std::optional<int> given = arguments.count("--kv-channels", 1, mostHeadWidth);
  if (!given && hidden % heads != 0)
    arguments.fail("--num-attention-heads", text("must divide the hidden size, {0}", hidden));
  const int width = given.value_or(hidden / heads);
  const int gates = arguments.has("--attention-output-gate") ? heads * width : 0;
  return {.kind = Mixer::Kind::Full,
          .heads = heads,
          .keyHeads = groups,
          .keyWidth = width,
          .valueWidth = width,
          .matrices = {{In, hidden, heads * width + gates},
                       {In, hidden, 2 * groups * width, groups},
                       {Out, heads * width, hidden}}};
}

Mlp denseMlp(Arguments &arguments, int hidden) {
  const bool isSwiglu = arguments.has("--swiglu");
  const int usualWidth = isSwiglu ? 8 * hidden / 3 / 64 * 64 : 4 * hidden;
  return {.width = arguments.count("--ffn-hidden-size").value_or(usualWidth),
          .isGated = isSwiglu || arguments.has("--quick-geglu")};
}

void addExperts(Arguments &arguments, int experts, Model &model) {
  Mlp mlp = model.layers.front().mlp;
  mlp.experts = experts;
  mlp.expertsPerToken =
      arguments.count("--moe-router-topk", 1, experts).value_or(std::min(2, experts));
  mlp.expertWidth = arguments.count("--moe-ffn-hidden-size").value_or(mlp.width);
  mlp.width = arguments.count("--moe-shared-expert-intermediate-size", 0).value_or(0);
  mlp.latentWidth = arguments.count("--moe-latent-size").value_or(0);
  mlp.hasExpertBiases = !arguments.has("--disable-bias-linear");
  const int groups = arguments.count("--moe-router-num-groups", 1, experts).value_or(1);
  const int chosen = arguments.count("--moe-router-group-topk").value_or(groups);
  if (chosen < groups) {
    mlp.expertGroups = groups;
    mlp.groupsPerToken = chosen;
  }
  const std::vector<bool> isRouted =
      pickedLayers(arguments, "--moe-layer-freq", model.depth(),
                   [](int layer, int period) { return layer % period == 0; });
  for (int layer = 0; layer < model.depth(); ++layer)
    if (isRouted[layer])
      model.layers[layer].mlp = mlp;
}

void addWindows(Arguments &arguments, Model &model) {
  const std::vector<std::string> sides = arguments.list("--window-size");
  int before = 0;
  if (sides.empty() || StringRef(sides.front()).ltrim('(').getAsInteger(10, before) ||
      before > mostCount)
    arguments.fail("--window-size", "must be the tokens before and after, as in 127,0");
  const std::vector<bool> slides =
      pickedLayers(arguments, "--window-attn-skip-freq", model.depth(),
                   [](int layer, int period) { return (layer + 1) % period != 0; });
  for (int layer = 0; layer < model.depth(); ++layer) {
    if (slides[layer] && before >= 0) {
      model.layers[layer].mixer.kind = Mixer::Kind::Sliding;
      model.layers[layer].mixer.reach = before + 1;
    }
  }
}

bool hasDropout(Arguments &arguments, StringRef name) {
  double rate = 0;
  if (StringRef(arguments.word(name).value_or("0.1")).getAsDouble(rate))
    arguments.fail(name, "must be a number");
  return rate > 0;
}

bool learnsPositions(Arguments &arguments) {
  return arguments.word("--position-embedding-type").value_or("learned_absolute") ==
             "learned_absolute" &&
         !arguments.has("--use-rotary-position-embeddings");
}

} // namespace

Model modelOf(Arguments &arguments) {
  for (const StringRef name : flagsOfOtherLayers)
    if (arguments.mentions(name))
      arguments.fail(name, "makes layers that are read only from a config: give --model",
                     Code::Unsupported);

  const int layers = required(arguments, "--num-layers", mostLayers);
  Model model;
  model.hidden = required(arguments, "--hidden-size");
  model.vocabulary = required(
      arguments, arguments.has("--padded-vocab-size") ? "--padded-vocab-size" : "--vocab-size");
  model.positions =
      learnsPositions(arguments) ? arguments.count("--max-position-embeddings").value_or(0) : 0;
  model.hasDropout =
      hasDropout(arguments, "--hidden-dropout") || hasDropout(arguments, "--attention-dropout");
  model.isTied = !arguments.has("--untie-embeddings-and-output-weights");
  model.layers.assign(layers,
                      {attention(arguments, model.hidden), denseMlp(arguments, model.hidden)});
  if (const int experts = arguments.count("--num-experts", 0).value_or(0); experts > 0)
    addExperts(arguments, experts, model);
  if (arguments.has("--window-size"))
    addWindows(arguments, model);
  return model;
}

void checkSizes(Arguments &arguments, const Model &model) {
  const auto check = [&](StringRef name, auto sizeOf) {
    if (!arguments.isKnown(name))
      return;
    const int given = *arguments.count(name, 0);
    const auto sizes = llvm::to_vector(llvm::map_range(model.layers, sizeOf));
    if (!llvm::is_contained(sizes, given))
      arguments.fail(name, text("is {0}, but --model has {1}", given, *llvm::max_element(sizes)),
                     Code::Usage);
  };
  // A hybrid counts each mixer and each MLP as a layer.
  if (llvm::none_of(flagsOfOtherLayers, [&](StringRef name) {
        return name.starts_with("--hybrid") && arguments.mentions(name);
      }))
    check("--num-layers", [&](const Layer &) { return model.depth(); });
  check("--hidden-size", [&](const Layer &) { return model.hidden; });
  check("--num-attention-heads", [](const Layer &layer) { return layer.mixer.heads; });
  check("--num-experts", [](const Layer &layer) { return layer.mlp.experts; });
  if (model.experts() > 0)
    check("--moe-ffn-hidden-size", [](const Layer &layer) { return layer.mlp.expertWidth; });
  else
    check("--ffn-hidden-size", [](const Layer &layer) { return layer.mlp.width; });
}

} // namespace schedc::planner

#include "planner/models/Describe.h"

#include "compiler/Text.h"

#include <array>

namespace schedc::planner {
namespace {

std::string describe(const Mixer &mixer) {
  constexpr std::array names = {"no mixer", "full",   "sliding", "chunked",
                                "sparse",   "linear", "mamba"};
  const char *name = names.at(static_cast<size_t>(mixer.kind));
  return mixer.reach > 0 ? text("{0} {1}", name, mixer.reach) : name;
}

std::string describe(const Mlp &mlp) {
  if (mlp.experts > 0)
    return text("{0} of {1} experts", mlp.expertsPerToken, mlp.experts);
  return mlp.isPresent() ? "dense" : "no MLP";
}

} // namespace

std::vector<std::string> describeLayers(const Model &model) {
  std::vector<std::string> words;
  words.reserve(model.layers.size());
  for (const Layer &layer : model.layers)
    words.push_back(describe(layer.mixer) + ", " + describe(layer.mlp));
  return words;
}

} // namespace schedc::planner

#include "planner/Modules.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <array>

namespace schedc::planner {
namespace {

using llvm::StringRef;
using enum Module;

/// In the order of `Module`.
constexpr auto moduleNames = std::to_array<StringRef>(
    {"attn_norm", "qkv_linear", "mla_up_proj", "core_attn", "attn_proj", "layernorm", "mlp_norm",
     "mlp", "moe", "expert_fc1", "moe_act", "shared_experts"});

constexpr Modules recomputable = {MlaUpProj, CoreAttn, Layernorm, Mlp, Moe, MoeAct, SharedExperts};
constexpr Modules offloadable = {AttnNorm, QkvLinear, CoreAttn, AttnProj,
                                 MlpNorm,  ExpertFc1, MoeAct};

/// `verb` and `otherWords` are for the error.
llvm::Expected<Modules> parseModules(StringRef list, Modules allowed, StringRef verb,
                                     StringRef otherWords) {
  const std::vector<StringRef> known = allowed.names();
  Modules modules;
  for (const StringRef item : llvm::split(list, ',')) {
    const StringRef name = item.trim();
    if (!llvm::is_contained(known, name))
      return refuse(
          Diagnostic{Code::Usage,
                     text("cannot {0} {1}{2}", verb, quote(name), suggestion(name, known))}
              .note(text("expected {0}, or a list of {1}", otherWords, llvm::join(known, ", "))));
    modules =
        modules | Modules{static_cast<Module>(llvm::find(moduleNames, name) - moduleNames.begin())};
  }
  return modules;
}

Modules modulesOf(const Layer &layer) {
  Modules modules = {Layernorm};
  const auto addIf = [&](bool condition, Modules more) {
    if (condition)
      modules = modules | more;
  };
  const bool isRouted = layer.mlp.experts > 0;
  addIf(layer.mixer.kind != Mixer::Kind::None, {AttnNorm, QkvLinear, CoreAttn, AttnProj});
  addIf(llvm::any_of(layer.mixer.matrices,
                     [](const Matrix &matrix) { return matrix.role == Matrix::Role::Up; }),
        {MlaUpProj});
  addIf(layer.mlp.isPresent(), {MlpNorm});
  addIf(isRouted, {Moe, ExpertFc1, MoeAct});
  addIf(layer.mlp.width > 0, {isRouted ? SharedExperts : Mlp});
  return modules;
}

} // namespace

std::vector<StringRef> Modules::names() const {
  std::vector<StringRef> names;
  for (const auto [module, name] : llvm::enumerate(moduleNames))
    if (has(static_cast<Module>(module)))
      names.push_back(name);
  return names;
}

std::string Modules::str() const { return empty() ? "none" : llvm::join(names(), ","); }

Modules modulesOf(const Model &model) {
  Modules modules;
  for (const Layer &layer : model.layers)
    modules = modules | modulesOf(layer);
  return modules;
}

std::string Recompute::str() const {
  if (layers > 0)
    return countsLayers() ? std::to_string(layers) : "full";
  return *this == selective() ? "selective" : modules.str();
}

llvm::Expected<Recompute> parseRecompute(StringRef word) {
  for (const Recompute named : {Recompute::none(), Recompute::selective(), Recompute::full()})
    if (word == named.str())
      return named;
  if (uint16_t layers = 0; !word.getAsInteger(10, layers))
    return Recompute::full(layers);
  llvm::Expected<Modules> modules =
      parseModules(word, recomputable, "recompute", "none|selective|full, a number of layers");
  if (!modules)
    return modules.takeError();
  return Recompute{.modules = *modules};
}

llvm::Expected<Modules> parseOffload(StringRef word) {
  return word == "none" ? Modules() : parseModules(word, offloadable, "offload", "none");
}

} // namespace schedc::planner

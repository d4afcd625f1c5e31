// The parts of a layer that can be recomputed or offloaded, under Megatron-LM's names.
#pragma once

#include "compiler/Diagnostic.h"
#include "planner/models/Model.h"

#include <initializer_list>
#include <limits>

namespace schedc::planner {

enum class Module : uint8_t {
  AttnNorm,
  QkvLinear,
  MlaUpProj,
  CoreAttn,
  AttnProj,
  Layernorm,
  MlpNorm,
  Mlp,
  Moe,
  ExpertFc1,
  MoeAct,
  SharedExperts,
};

class Modules {
public:
  constexpr Modules() = default;
  constexpr Modules(std::initializer_list<Module> modules) {
    for (const Module module : modules)
      bits |= 1U << static_cast<unsigned>(module);
  }
  auto operator<=>(const Modules &) const = default;

  Modules operator|(Modules other) const {
    other.bits |= bits;
    return other;
  }
  bool empty() const { return bits == 0; }
  bool hasAnyOf(Modules other) const { return (bits & other.bits) != 0; }
  bool has(Module module) const { return hasAnyOf({module}); }
  std::vector<llvm::StringRef> names() const;
  /// "layernorm,moe_act", or "none".
  std::string str() const;

private:
  unsigned bits = 0;
};

/// Those that some layer of `model` has.
Modules modulesOf(const Model &model);

/// What the backward computes again: some modules of every layer, or some layers as a whole.
struct Recompute {
  static constexpr int everyLayer = std::numeric_limits<int>::max();

  Modules modules = {};
  /// So many of each stage's first layers keep only their input.
  int layers = 0;

  static constexpr Recompute none() { return {}; }
  static constexpr Recompute selective() { return {.modules = {Module::CoreAttn}}; }
  static constexpr Recompute full(int layers = everyLayer) { return {.layers = layers}; }

  auto operator<=>(const Recompute &) const = default;
  /// Some of each stage's layers, and not all.
  bool countsLayers() const { return layers > 0 && layers != everyLayer; }
  /// None, selective or full.
  bool isNamed() const { return *this == none() || *this == selective() || *this == full(); }
  /// As `parseRecompute` takes it.
  std::string str() const;
};

/// "none", "selective", "full", a number of layers, or modules such as "layernorm,moe_act".
llvm::Expected<Recompute> parseRecompute(llvm::StringRef word);

/// "none", or modules such as "expert_fc1,moe_act".
llvm::Expected<Modules> parseOffload(llvm::StringRef word);

} // namespace schedc::planner

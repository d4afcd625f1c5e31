// What each trainer can run. docs/planning.md has the same as a table.
#pragma once

#include "planner/search/Catalogue.h"

namespace schedc::planner {

/// `Torchtitan` has schedc's runtime in its pipeline, and `Megatron` has nothing of schedc.
enum class Trainer : uint8_t { Schedc, Torchtitan, Megatron };
constexpr Names<3> namesOf(Trainer) { return {"schedc", "torchtitan", "megatron"}; }

struct Abilities {
  llvm::StringRef title;
  /// Any library schedule or tuned order, and not only the usual two.
  bool runsAnySchedule = false;
  /// Schedules that recompute a stage's activations or move them to the host.
  bool evicts = false;
  /// Stages that end between a layer's attention and its MLP.
  bool cutsLayers = false;
  /// Experts that are shared out among tensor neighbours.
  bool cutsExperts = false;
  /// Recomputation by module and by layer count, besides none, selective and full.
  bool recomputesParts = false;
  bool offloadsModules = false;
  ExpertOverlap expertOverlap = ExpertOverlap::None;
  /// The first is its usual one.
  std::vector<Sharding> shardings;
};

const Abilities &abilitiesOf(Trainer trainer);

/// A clause such as "it has no FSDP", or nothing if all is well.
using Refusal = std::optional<std::string>;

/// Why `trainer` cannot run `layout` under any schedule.
Refusal refusalOf(Trainer trainer, const Training &training, const Layout &layout);
/// Why it cannot run a layout that it takes under `pattern`, in the very order that a plan assumes.
Refusal refusalOf(Trainer trainer, const Training &training, const Layout &layout, Pattern pattern);

/// A refusal as an error.
Diagnostic cannotRun(Trainer trainer, llvm::StringRef refusal);

} // namespace schedc::planner

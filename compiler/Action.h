// Actions, and the rule of which action needs which.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>
#include <string>

namespace schedc {

/// F, B, I and W. `Backward` is `Input` and `Weight` in one.
enum class Pass : uint8_t { Forward, Backward, Input, Weight };

constexpr char letterOf(Pass pass) { return "FBIW"[static_cast<int>(pass)]; }

constexpr std::optional<Pass> passOf(char letter) {
  for (const Pass pass : {Pass::Forward, Pass::Backward, Pass::Input, Pass::Weight})
    if (letterOf(pass) == letter)
      return pass;
  return std::nullopt;
}

/// B and I both give the input gradient, so what needs one is served by the other. A stage and a
/// microbatch thus have three roles to fill: 0 is F, 1 is B or I, 2 is W.
constexpr int roleCount = 3;
constexpr int roleOf(Pass pass) {
  if (pass == Pass::Forward)
    return 0;
  return pass == Pass::Weight ? 2 : 1;
}

constexpr bool givesWeightGradient(Pass pass) {
  return pass == Pass::Backward || pass == Pass::Weight;
}

/// Whether two passes may share a cell: a forward, and a backward that gives the input gradient.
constexpr bool canOverlap(Pass first, Pass second) { return roleOf(first) + roleOf(second) == 1; }
inline constexpr const char *overlapRule = "an overlapped cell is one forward and one backward";

/// Packed to fit one register: large schedules are bound by the memory that they touch.
struct Action {
  constexpr Action() : Action(0, Pass::Forward, 0) {}
  constexpr Action(int stage, Pass pass, int microbatch)
      : stage(stage), pass(pass), microbatch(microbatch) {}

  int stage : 28;
  Pass pass : 4;
  int microbatch;

  bool operator==(const Action &) const = default;
  constexpr Action as(Pass other) const { return {stage, other, microbatch}; }
  /// "2I5".
  std::string str() const {
    return std::to_string(stage) + letterOf(pass) + std::to_string(microbatch);
  }
};

/// The action `hops` stages further along the way that `action`'s tensors flow. A backward is
/// named as B, whether or not it is split.
constexpr Action onward(Action action, int hops) {
  if (action.pass == Pass::Forward)
    return {action.stage + hops, Pass::Forward, action.microbatch};
  return {action.stage - hops, Pass::Backward, action.microbatch};
}

/// Whether there is such an action in a pipeline of `stages`. No tensor enters or leaves a W.
constexpr bool hasNeighbour(Action action, int hops, int stages) {
  const int stage = onward(action, hops).stage;
  return action.pass != Pass::Weight && stage >= 0 && stage < stages;
}

/// Calls `visit` with each action that must end before `action` starts: the one before it in its
/// own stage, and the one whose tensor it takes.
template <typename Visit> void forEachNeed(Action action, int stages, Visit visit) {
  if (action.pass != Pass::Forward)
    visit(action.as(action.pass == Pass::Weight ? Pass::Input : Pass::Forward));
  if (hasNeighbour(action, -1, stages))
    visit(onward(action, -1));
}

} // namespace schedc

// The verbs: what each kind of action reads and makes, and where it runs.
//
// The rules of order (Needs.h), time (timing/Lanes.h) and memory (proof/Memory.h) read this table.
// docs/architecture.md says how to add a row.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <array>
#include <cstdint>
#include <optional>

namespace schedc {

/// F, B, I, W, R, O, D and L. `Backward` is `Input` and `Weight` in one.
enum class Pass : uint8_t { Forward, Backward, Input, Weight, Recompute, Offload, Drop, Load };

/// What does one thing at a time on a rank.
enum class Lane : uint8_t { Compute, Communication, Copy, Collective };
inline constexpr std::array<llvm::StringLiteral, 4> laneNames = {"compute", "communication", "copy",
                                                                 "collective"};

/// What a stage keeps on the device for one microbatch, from one action to the next.
enum class Value : uint8_t { Nothing, Activation, Retained, Checkpoint };

/// Which way an action's messages travel along the edges, if it has any.
enum class Flow : uint8_t { None, Forward, Backward };

struct Verb {
  char letter;
  llvm::StringLiteral meaning;
  /// Verbs of one role stand in for each other: what needs a B is served by an I.
  int role;
  /// The verbs that may have made what it reads. It needs the first that its microbatch has.
  std::string_view follows;
  Value reads;
  Value makes;
  Flow flow = Flow::None;
  Lane lane = Lane::Compute;
  /// The host holds a copy of the activation once it has started. Such a verb only moves memory, so
  /// it needs no weights, and takes no time in the row.
  bool keepsHostCopy = false;
};

/// In the order of `Pass`.
inline constexpr auto verbs = [] {
  using enum Value;
  return std::to_array<Verb>({
      {'F', "forward", 0, "", Nothing, Activation, Flow::Forward},
      {'B', "backward", 1, "LRF", Activation, Nothing, Flow::Backward},
      {'I', "input gradient", 1, "LRF", Activation, Retained, Flow::Backward},
      {'W', "weight gradient", 2, "I", Retained, Nothing},
      {'R', "recompute", 3, "F", Checkpoint, Activation},
      {'O', "offload", 4, "F", Activation, Activation, Flow::None, Lane::Copy, true},
      {'D', "drop", 5, "O", Activation, Nothing, Flow::None, Lane::Compute, true},
      {'L', "load", 6, "D", Nothing, Activation, Flow::None, Lane::Copy, true},
  });
}();

inline constexpr int roleCount = verbs.back().role + 1;

/// What may stand between a microbatch's F and its backward: nothing, or all of one of these.
inline constexpr std::array<std::string_view, 2> recipeMiddles = {"R", "ODL"};

constexpr const Verb &verbOf(Pass pass) { return verbs[static_cast<size_t>(pass)]; }
constexpr char letterOf(Pass pass) { return verbOf(pass).letter; }
constexpr int roleOf(Pass pass) { return verbOf(pass).role; }

constexpr std::optional<Pass> passOf(char letter) {
  for (size_t index = 0; index < verbs.size(); ++index)
    if (verbs[index].letter == letter)
      return static_cast<Pass>(index);
  return std::nullopt;
}

/// The pass of a letter that the tables above use.
constexpr Pass knownPass(char letter) { return passOf(letter).value_or(Pass::Forward); }

/// Version 1 of the formats has F, B, I and W.
constexpr bool needsVersion2(Pass pass) { return pass > Pass::Weight; }

/// Whether it runs the stage's code, and so needs the stage's weights.
constexpr bool computes(Pass pass) { return !verbOf(pass).keepsHostCopy; }

constexpr bool givesWeightGradient(Pass pass) {
  return pass == Pass::Backward || pass == Pass::Weight;
}

/// Whether two passes may share a cell: a forward, and a backward that gives the input gradient.
constexpr bool canOverlap(Pass first, Pass second) {
  const Flow one = verbOf(first).flow;
  const Flow other = verbOf(second).flow;
  return one != Flow::None && other != Flow::None && one != other;
}
inline constexpr const char *overlapRule = "an overlapped cell is one forward and one backward";

} // namespace schedc

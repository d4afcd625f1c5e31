// What an action means when its microbatch is left out.
#pragma once

#include "compiler/Shape.h"

#include <array>

namespace schedc::dsl {

class NextMicrobatch {
public:
  explicit NextMicrobatch(const Shape &shape)
      : microbatches(shape.microbatches), isWritten(shape, 0), stages(shape.stages()) {}

  void beginRank() { rankInputs = {}; }

  void record(Action action) {
    if (std::exchange(isWritten[action], 1) != 0 || action.pass != Pass::Input)
      return;
    stages[action.stage].inputs.actions.push_back(action);
    rankInputs.actions.push_back(action);
  }

  /// The lowest microbatch that has not had `pass`; for W, that of the oldest I still without one.
  /// A W with no such I falls back on the lowest, and the verifier then says what is wrong with it.
  std::optional<Action> of(int stage, Pass pass) {
    if (pass == Pass::Weight)
      if (const std::optional<Action> weight = oldestWeight(stages[stage].inputs))
        return weight;
    int &lowest = stages[stage].lowest[roleOf(pass)];
    while (lowest < microbatches && isWritten[{stage, pass, lowest}] != 0)
      ++lowest;
    return lowest < microbatches ? std::optional(Action{stage, pass, lowest}) : std::nullopt;
  }

  /// The W of the rank's oldest I that is still without one, of any chunk.
  std::optional<Action> weightOfAnyChunk() { return oldestWeight(rankInputs); }

private:
  /// The I actions in the order written. Those before `oldest` have their W.
  struct Inputs {
    std::vector<Action> actions;
    size_t oldest = 0;
  };

  struct Stage {
    std::array<int, roleCount> lowest = {};
    Inputs inputs;
  };

  std::optional<Action> oldestWeight(Inputs &inputs) const {
    for (; inputs.oldest < inputs.actions.size(); ++inputs.oldest)
      if (const Action weight = inputs.actions[inputs.oldest].as(Pass::Weight);
          isWritten[weight] == 0)
        return weight;
    return std::nullopt;
  }

  int microbatches;
  ActionTable<uint8_t> isWritten;
  std::vector<Stage> stages;
  Inputs rankInputs;
};

} // namespace schedc::dsl

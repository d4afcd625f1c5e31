// The rule of order: an action needs the maker of each value that it reads.
#pragma once

#include "compiler/Tables.h"

namespace schedc {

/// The pass, of the same stage and microbatch, that made what `action` reads; nothing for an F.
/// `isScheduled` says whether the schedule has an action.
template <typename IsScheduled>
std::optional<Pass> previousInRecipe(Action action, IsScheduled isScheduled) {
  // The letters are looked up once, since the proof asks this about every action.
  static constexpr auto makers = [] {
    std::array<std::array<Pass, verbs.size()>, verbs.size()> passes{};
    for (size_t verb = 0; verb < verbs.size(); ++verb)
      std::ranges::transform(verbs[verb].follows, passes[verb].begin(), knownPass);
    return passes;
  }();
  const size_t count = action.verb().follows.size();
  for (size_t index = 0; index < count; ++index) {
    const Pass maker = makers[static_cast<size_t>(action.pass)][index];
    if (index + 1 == count || isScheduled(action.as(maker)))
      return maker;
  }
  return std::nullopt;
}

/// Calls `visit` with each action that must end before `action` starts. A B stands for an I too.
template <typename IsScheduled, typename Visit>
void forEachNeed(const Shape &shape, Action action, IsScheduled isScheduled, Visit visit) {
  if (const std::optional<Pass> previous = previousInRecipe(action, isScheduled))
    visit(action.as(*previous));
  // Within a sequence, a forward reads the keys and values of the piece before it, and a backward
  // their gradients from the piece after it.
  if (shape.slices > 1) {
    const int piece = action.microbatch % shape.slices;
    if (action.verb().flow == Flow::Forward && piece > 0)
      visit(Action{action.stage, Pass::Forward, action.microbatch - 1});
    if (action.verb().flow == Flow::Backward && piece < shape.slices - 1)
      visit(Action{action.stage, Pass::Backward, action.microbatch + 1});
  }
  shape.forEachInput(action, [&](Message message) { visit(message.producer); });
}

/// For each action of a schedule, the index of its step, or `none`.
struct StepIndex : ActionTable<int> {
  explicit StepIndex(const Shape &shape) : ActionTable(shape, none) {}

  /// So it serves as `isScheduled`.
  auto isScheduled() const {
    return [this](Action action) { return (*this)[action] != none; };
  }
};

} // namespace schedc

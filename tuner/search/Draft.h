// A schedule as the search sees it: rows of actions, with no overlapped cell and no proof.
#pragma once

#include "compiler/Schedule.h"

namespace schedc::search {

/// A row for each rank.
using Draft = std::vector<std::vector<Action>>;

/// An overlapped cell becomes its two actions, one after the other.
Draft draftOf(const Schedule &schedule);
Schedule scheduleOf(const Draft &draft, const Shape &shape);

/// One sequence in flight, with whole backwards: no order keeps fewer activations.
Draft serialDraft(const Shape &shape);

/// Whether `pass` may stand between a microbatch's F and its backward, as R, O, D and L do.
constexpr bool isRecipeMiddle(Pass pass) {
  return std::ranges::any_of(recipeMiddles, [&](std::string_view middle) {
    return middle.find(letterOf(pass)) != std::string_view::npos;
  });
}

/// The same order, with every activation kept on the device.
Draft withoutEvictions(Draft draft);

} // namespace schedc::search

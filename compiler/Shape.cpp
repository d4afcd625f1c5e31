#include "compiler/Shape.h"

#include "compiler/Limits.h"

#include "llvm/ADT/STLExtras.h"

#include <set>

namespace schedc {
namespace {

std::vector<int> ranksWhere(const Shape &shape, bool (Shape::*isSuch)(int stage) const) {
  std::set<int> ranks;
  for (int stage = 0; stage < shape.stages(); ++stage)
    if ((shape.*isSuch)(stage))
      for (const Copy &copy : shape.copiesOf(stage))
        ranks.insert(copy.rank);
  return {ranks.begin(), ranks.end()};
}

} // namespace

std::optional<Placement> placementNamed(llvm::StringRef name) {
  for (const auto &[index, known] : llvm::enumerate(placementNames))
    if (known == name)
      return static_cast<Placement>(index);
  return std::nullopt;
}

Shape Shape::placed(Placement placement, int ranks, int chunks, int microbatches) {
  Shape shape{ranks, microbatches, {}};
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const bool goesBack = placement == Placement::V && chunk % 2 == 1;
    for (int position = 0; position < ranks; ++position)
      shape.rankOfStage.push_back(goesBack ? ranks - 1 - position : position);
  }
  return shape;
}

Shape Shape::truncated(int count) const {
  Shape result = *this;
  result.microbatches = count;
  for (std::vector<Copy> &ofStage : result.copies) {
    for (Copy &copy : ofStage)
      copy = copy.begin < count ? Copy{copy.rank, copy.begin, std::min(copy.end, count)}
                                : Copy{copy.rank, 0, 0};
    std::ranges::stable_sort(ofStage, {}, &Copy::end);
  }
  return result;
}

int Shape::rankOfCopy(int stage, int microbatch) const {
  return std::ranges::upper_bound(copies[stage], microbatch, {}, &Copy::end)->rank;
}

std::vector<Copy> Shape::copiesOf(int stage) const {
  return copies.empty() ? std::vector<Copy>{{rankOfStage[stage], 0, microbatches}} : copies[stage];
}

bool Shape::holds(int rank, int stage) const {
  if (copies.empty())
    return rankOfStage[stage] == rank;
  return llvm::any_of(copies[stage], [&](const Copy &copy) { return copy.rank == rank; });
}

std::vector<std::vector<int>> Shape::stagesByRank() const {
  std::vector<std::vector<int>> result(ranks);
  for (int stage = 0; stage < stages(); ++stage)
    for (const Copy &copy : copiesOf(stage))
      result[copy.rank].push_back(stage);
  return result;
}

int Shape::edges() const {
  // No edge leaves the last stage.
  return graph.empty() ? std::max(stages() - 1, 0) : graph.back().firstEdge;
}

int Shape::edgeBetween(int from, int to) const {
  const std::vector<int> &after = graph[from].after;
  const auto found = std::ranges::lower_bound(after, to);
  if (found == after.end() || *found != to)
    return none;
  return graph[from].firstEdge + static_cast<int>(found - after.begin());
}

std::vector<int> Shape::stagesBefore(int stage) const {
  std::vector<int> result;
  forEachInput({stage, Pass::Forward, 0},
               [&](Message message) { result.push_back(message.producer.stage); });
  return result;
}

std::vector<int> Shape::ranksWithData() const { return ranksWhere(*this, &Shape::takesData); }
std::vector<int> Shape::ranksWithLoss() const { return ranksWhere(*this, &Shape::hasLoss); }

std::string Shape::str() const {
  return text("{0}, {1}, {2}", counted(ranks, "rank"), counted(stages(), "stage"),
              counted(microbatches, "microbatch"));
}

std::optional<Diagnostic> checkSize(int64_t ranks, int64_t stages, int64_t microbatches,
                                    const Location &where) {
  if (ranks > limits::ranks)
    return pastLimit(limits::ranks, "ranks", where);
  if (stages > limits::stages)
    return pastLimit(limits::stages, "stages", where);
  if (microbatches > limits::actions || stages * microbatches > limits::actions)
    return pastLimit(limits::actions, "actions", where)
        .note(text("{0} and {1} need a forward for each pair", counted(stages, "stage"),
                   counted(microbatches, "microbatch")));
  return std::nullopt;
}

} // namespace schedc

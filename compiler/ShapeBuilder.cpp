#include "compiler/ShapeBuilder.h"

#include "compiler/Limits.h"

#include "llvm/ADT/STLExtras.h"

#include <set>

namespace schedc {
namespace {

template <typename... Args>
[[noreturn]] void malformed(const Location &where, const char *pattern, const Args &...args) {
  abandon({Code::Malformed, text(pattern, args...), where});
}

} // namespace

void ShapeBuilder::addStage(int64_t stage, int64_t rank, std::optional<Range> takes,
                            const Location &where) {
  if (stage < 0)
    malformed(where, "there is no stage {0}: stages are numbered from 0", stage);
  if (++declarationCount > limits::stages)
    abandon(pastLimit(limits::stages, "stages", where));
  declared[stage].push_back({rank, takes, where});
}

void ShapeBuilder::addEdge(int64_t from, int64_t to, const Location &where) {
  if (from >= to)
    malformed(where, "the edge {0} -> {1} does not lead to a later stage", from, to);
  if (std::ssize(edges) == limits::edges)
    abandon(pastLimit(limits::edges, "edges", where));
  if (!edges.try_emplace({from, to}, where).second)
    malformed(where, "the edge {0} -> {1} is declared twice", from, to);
}

void ShapeBuilder::setSlices(int64_t count, const Location &where) {
  if (slicing.isDeclared)
    malformed(where, "the slices are declared twice");
  if (count < 1)
    malformed(where, "a sequence has at least 1 slice, not {0}", count);
  slicing = {count, /*isDeclared=*/true, where};
}

void ShapeBuilder::checkSlicesDivide(int microbatches) const {
  if (microbatches % slicing.count != 0)
    abandon(Diagnostic{Code::Malformed,
                       text("{0} cannot make whole sequences of {1}",
                            counted(microbatches, "microbatch"), counted(slicing.count, "slice")),
                       slicing.where}
                .note("each piece of a sequence counts as a microbatch"));
}

Shape ShapeBuilder::build(Shape shape, const Location &top) const {
  checkSlicesDivide(shape.microbatches);
  shape.slices = static_cast<int>(slicing.count);
  if (shape.stages() == 0)
    placeStages(shape, top);
  if (!edges.empty())
    joinStages(shape);
  return shape;
}

void ShapeBuilder::placeStages(Shape &shape, const Location &top) const {
  if (std::optional<Diagnostic> past = checkSize(shape.ranks, stages(), shape.microbatches, top))
    abandon(std::move(*past));
  for (const auto &[stage, declarations] : declared) {
    if (stage != shape.stages())
      malformed(declarations.front().where,
                "stage {0} is declared, but stage {1} is not: stages are numbered with no gap",
                stage, shape.stages());
    shape.copies.push_back(copiesFrom(shape.stages(), declarations, shape));
    const auto takesFirst = [](const Copy &copy) { return copy.end > 0; };
    shape.rankOfStage.push_back(llvm::find_if(shape.copies.back(), takesFirst)->rank);
  }
  if (declarationCount == stages())
    shape.copies.clear();
  for (const auto &[rank, stages] : llvm::enumerate(shape.stagesByRank()))
    if (stages.empty())
      abandon({Code::Malformed, text("rank {0} has no stage", rank), top, static_cast<int>(rank)});
}

std::vector<Copy> ShapeBuilder::copiesFrom(int stage, std::vector<StageDeclaration> declarations,
                                           const Shape &shape) const {
  const Range all = {0, shape.microbatches};
  std::set<int64_t> ranks;
  for (auto &[rank, takes, where] : declarations) {
    if (rank < 0 || rank >= shape.ranks)
      malformed(where, "stage {0} is on rank {1}, but the ranks are numbered from 0 to {2}", stage,
                rank, shape.ranks - 1);
    if (!ranks.insert(rank).second)
      malformed(where, "stage {0} is on rank {1} twice: its copies must be on different ranks",
                stage, rank);
    const auto [begin, end] = takes.value_or(all);
    if (begin < 0 || begin > end || end > shape.microbatches)
      malformed(where, "stage {0} takes {1}..{2}, which is no part of 0..{3}", stage, begin, end,
                shape.microbatches);
    if (begin == end) // A copy that takes nothing stands first.
      takes = {0, 0};
  }
  std::ranges::stable_sort(declarations, {}, [&](const StageDeclaration &declaration) {
    return declaration.takes.value_or(all);
  });

  std::vector<Copy> copies;
  int covered = 0;
  const auto checkCoveredUpTo = [&](int64_t microbatch, const Location &where) {
    if (covered < microbatch)
      malformed(where, "no copy of stage {0} takes microbatch {1}", stage, covered);
  };
  for (const auto &[rank, takes, where] : declarations) {
    const auto [begin, end] = takes.value_or(all);
    checkCoveredUpTo(begin, where);
    if (begin < covered)
      abandon(Diagnostic{Code::Malformed,
                         text("stage {0} takes microbatch {1} on two ranks, {2} and {3}", stage,
                              begin, copies.back().rank, rank),
                         where}
                  .note("copies share the microbatches out, as in 'stage 0 on 3 takes 4..8'"));
    if (begin % shape.slices != 0)
      malformed(where, "this copy of stage {0} begins within a sequence of {1}, at microbatch {2}",
                stage, counted(shape.slices, "slice"), begin);
    covered = static_cast<int>(end);
    copies.push_back({static_cast<int>(rank), static_cast<int>(begin), covered});
  }
  checkCoveredUpTo(shape.microbatches, declarations.back().where);
  return copies;
}

void ShapeBuilder::joinStages(Shape &shape) const {
  std::vector<Shape::Neighbours> graph(shape.stages());
  bool isChain = std::ssize(edges) == shape.stages() - 1;
  for (const auto &[ends, where] : edges) {
    const auto [from, to] = ends;
    if (from < 0 || to >= shape.stages())
      malformed(where, "the edge {0} -> {1} leaves the stages, which are numbered from 0 to {2}",
                from, to, shape.stages() - 1);
    graph[from].after.push_back(static_cast<int>(to));
    graph[to].before.push_back(static_cast<int>(from));
    isChain = isChain && to == from + 1;
  }
  if (isChain)
    return;
  if (std::ssize(edges) * shape.microbatches > limits::actions)
    abandon(pastLimit(limits::actions, "messages (edges x microbatches)", edges.begin()->second));
  int count = 0;
  for (Shape::Neighbours &neighbours : graph) {
    neighbours.firstEdge = count;
    count += static_cast<int>(neighbours.after.size());
  }
  shape.graph = std::move(graph);
}

} // namespace schedc

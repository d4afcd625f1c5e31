#include "explainer/traces/RecoverSchedule.h"

#include "compiler/ShapeBuilder.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

bool isChain(const Shape &chain, const std::set<std::pair<int, int>> &edges) {
  for (int stage = 0; stage + 1 < chain.stages(); ++stage)
    if (!edges.empty() && chain.rankOfStage[stage] != chain.rankOfStage[stage + 1] &&
        !edges.contains({stage, stage + 1}))
      return false;
  return llvm::all_of(edges, [](const auto &edge) { return edge.second == edge.first + 1; });
}

Shape shapeOf(llvm::ArrayRef<std::vector<Step>> rows, const std::set<std::pair<int, int>> &edges) {
  Shape sizes{static_cast<int>(rows.size()), 0, {}};
  // By stage and rank.
  std::map<std::pair<int, int>, ShapeBuilder::Range> takes;
  for (const auto &[rank, row] : llvm::enumerate(rows)) {
    for (const Step &step : row) {
      const int microbatch = step.action.microbatch;
      auto &[begin, end] =
          takes.try_emplace({step.action.stage, rank}, microbatch, microbatch).first->second;
      begin = std::min<int64_t>(begin, microbatch);
      end = std::max<int64_t>(end, microbatch + 1);
      sizes.microbatches = std::max(sizes.microbatches, microbatch + 1);
    }
  }
  ShapeBuilder builder;
  for (const auto &[place, range] : takes)
    builder.addStage(place.first, place.second, range, {});
  if (Shape chain = builder.build(sizes, {}); isChain(chain, edges))
    return chain;
  for (const auto &[from, to] : edges)
    builder.addEdge(from, to, {});
  return builder.build(sizes, {});
}

} // namespace

llvm::Expected<SoundSchedule> recoverSchedule(llvm::ArrayRef<std::vector<Step>> rows,
                                              const std::set<std::pair<int, int>> &edges) {
  return attempt([&] {
    Schedule schedule;
    schedule.shape = shapeOf(rows, edges);
    for (const std::vector<Step> &row : rows) {
      llvm::append_range(schedule.steps, row);
      schedule.endRow();
    }
    return orAbandon(verifySchedule(std::move(schedule)));
  });
}

} // namespace schedc

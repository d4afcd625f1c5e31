#include "simulator/Compare.h"

namespace schedc {

llvm::Expected<ComparedSchedule> compareOn(std::string name, const Source &source,
                                           const Costs &model, double memoryLimit) {
  const Shape &shape = source.shape();
  llvm::Expected<Figures> figures = simulate(source, recutFor(model, shape));
  if (!figures)
    return figures.takeError();
  const bool fits = fitsWithin(figures->peakMemory(), memoryLimit);
  int held = 0;
  for (const std::vector<int> &stages : shape.stagesByRank())
    held += static_cast<int>(stages.size());
  return ComparedSchedule{std::move(name), (held + shape.ranks - 1) / shape.ranks,
                          std::move(*figures), fits};
}

void sortBestFirst(std::vector<ComparedSchedule> &compared) {
  // In single precision, so that rounding does not part two makespans that are equal on paper.
  std::ranges::stable_sort(compared, {}, [](const ComparedSchedule &entry) {
    return std::tuple(!entry.fits, static_cast<float>(entry.figures.makespan()),
                      entry.figures.peakMemory());
  });
}

} // namespace schedc

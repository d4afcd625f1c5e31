#include "simulator/Compare.h"

namespace schedc {

llvm::Expected<Contender> enter(std::string name, const Source &source, const Costs &model,
                                double memoryLimit) {
  const Shape &shape = source.shape();
  llvm::Expected<Figures> figures = simulate(source, model.recut(shape.stages()));
  if (!figures)
    return figures.takeError();
  const bool fits = fitsWithin(figures->peakMemory(), memoryLimit);
  return Contender{std::move(name), (shape.stages() + shape.ranks - 1) / shape.ranks,
                   std::move(*figures), fits};
}

void rankContenders(std::vector<Contender> &contenders) {
  // In single precision, so that rounding does not part two makespans that are equal on paper.
  std::ranges::stable_sort(contenders, {}, [](const Contender &each) {
    return std::tuple(!each.fits, static_cast<float>(each.figures.makespan()),
                      each.figures.peakMemory());
  });
}

} // namespace schedc

#include "tuner/bound/LowerBound.h"

#include "tuner/bound/ChainBound.h"
#include "tuner/bound/GraphBound.h"

namespace schedc {

double lowerBoundOf(const TuningProblem &problem) {
  const Shape &shape = problem.shape;
  const bool isEvenChain = shape.graph.empty() && shape.copies.empty() && shape.slices == 1 &&
                           problem.costs.areMicrobatchesAlike();
  if (!isEvenChain)
    return bound::graphBoundOf(problem);
  if (!problem.mayEvict())
    return bound::chainBoundOf(problem);
  // Evicting can at best make the limit not matter.
  TuningProblem roomy = problem;
  roomy.memoryLimit = Costs::unlimited;
  return std::max(bound::graphBoundOf(problem), bound::chainBoundOf(roomy));
}

} // namespace schedc

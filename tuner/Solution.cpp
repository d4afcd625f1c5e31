#include "tuner/Solution.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

llvm::Expected<Solution> judge(Source source, const TuningProblem &problem) {
  llvm::Expected<Figures> figures = simulate(source, problem.costs);
  if (!figures)
    return figures.takeError();
  const double value = problem.valueOf(*figures);
  const bool fits = problem.isWithinLimits(*figures);
  return Solution{std::move(source), std::move(*figures), value, fits};
}

llvm::Expected<Solution> judge(Schedule schedule, const TuningProblem &problem) {
  llvm::Expected<SoundSchedule> sound = verifySchedule(std::move(schedule));
  if (!sound)
    return sound.takeError();
  return judge(Source(std::move(*sound)), problem);
}

std::vector<double> buffersOf(const Solution &solution, const Costs &costs) {
  std::vector<double> buffers = MemoryModel(solution.source.schedule(), costs).peaks();
  for (auto &&[size, rank] : llvm::zip(buffers, solution.figures.ranks))
    size = rank.peakMemory - size;
  return buffers;
}

} // namespace schedc

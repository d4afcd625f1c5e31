#include "explainer/LibrarySchedules.h"

#include "dsl/Library.h"
#include "simulator/Simulate.h"

namespace schedc {

void forEachInLibrary(const Shape &shape, llvm::function_ref<void(NamedSchedule)> visit) {
  const int64_t chunks = shape.stages() / shape.ranks;
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    // Returns the number of stages, or 0 if the schedule refuses the shape.
    const auto tryWith = [&](std::optional<int64_t> asked) {
      const dsl::Arguments arguments{shape.ranks, shape.microbatches, asked};
      Warnings ignored;
      std::optional<Source> source =
          llvm::expectedToOptional(readSource(entry.file(), arguments, ignored));
      if (!source)
        return 0;
      const int stages = source->shape().stages();
      visit({entry.name.str(), arguments, std::make_shared<const Source>(std::move(*source))});
      return stages;
    };
    if (tryWith(std::nullopt) != shape.stages() && chunks > 2)
      tryWith(chunks);
  }
}

std::optional<NamedSchedule> findInLibrary(const Source &source) {
  const Schedule &schedule = *source.schedule();
  const auto stageAndPass = [](const Step &step) {
    return std::pair(int{step.action.stage}, step.action.pass);
  };
  const auto isAlike = [&](const Source &candidate) {
    const Schedule &other = *candidate.schedule();
    if (other.rowStarts != schedule.rowStarts || other.shape.graph != schedule.shape.graph ||
        !std::ranges::equal(other.steps, schedule.steps, {}, stageAndPass, stageAndPass))
      return false;
    const Costs unit(schedule.shape.stages());
    return std::ranges::equal(other.steps, schedule.steps, {}, &Step::action, &Step::action) ||
           llvm::cantFail(simulate(candidate, unit)).makespan() ==
               llvm::cantFail(simulate(source, unit)).makespan();
  };
  std::optional<NamedSchedule> found;
  forEachInLibrary(schedule.shape, [&](NamedSchedule candidate) {
    if (!found && isAlike(*candidate.source))
      found = std::move(candidate);
  });
  return found;
}

} // namespace schedc

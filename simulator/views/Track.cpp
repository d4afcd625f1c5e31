#include "simulator/views/Track.h"

#include "compiler/Limits.h"
#include "simulator/CriticalPath.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

double Track::peakMemory() const {
  return memory.empty() ? 0 : std::ranges::max_element(memory, {}, &Memory::peak)->peak;
}

llvm::Expected<Track> simulatedTrack(const Source &source, const Costs &costs) {
  llvm::Expected<Timeline> timeline = timelineOf(source, costs);
  if (!timeline)
    return timeline.takeError();
  llvm::Expected<MemoryModel> model = memoryModelOf(source, costs);
  if (!model)
    return model.takeError();

  Track track{
      .timeline = std::move(*timeline), .timeUnit = costs.timeUnit, .memoryUnit = costs.memoryUnit};
  const std::vector<double> peaks = model->peaks();
  for (int rank = 0; rank < std::ssize(peaks); ++rank)
    track.memory.push_back({model->floorOf(rank), peaks[rank]});
  if (llvm::errorToBool(checkExplorable(track.timeline.program)))
    return track;

  track.criticalPath = criticalPath(track.timeline);
  for (int rank = 0; rank < std::ssize(peaks); ++rank) {
    std::vector<Track::Level> &levels = track.memory[rank].levels;
    model->forEachLevel(rank, [&](int cell, double during, double after) {
      levels.insert(levels.end(), source.schedule()->cell(cell).size(), {during, after});
    });
  }
  return track;
}

llvm::Error checkExplorable(const Program &program) {
  int64_t actions = 0;
  for (const RankProgram &rank : program.ranks)
    actions += std::ranges::count(rank.instructions, Op::Compute, &Instruction::op);
  if (actions <= limits::actionsInPage)
    return llvm::Error::success();
  return refuse(pastLimit(limits::actionsInPage, "actions in a page or a graph")
                    .note("a picture of the timeline and a .json trace have no such limit"));
}

} // namespace schedc

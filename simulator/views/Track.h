// A timeline, simulated or measured, and what else the views show of it.
#pragma once

#include "simulator/IdleTime.h"

namespace schedc {

struct Track {
  struct Level {
    double during;
    double after;
  };
  struct Memory {
    double floor = 0;
    double peak = 0;
    /// For each of the rank's actions.
    std::vector<Level> levels = {};
  };

  Timeline timeline;
  /// Then it is in seconds, and so is any track that is drawn with it.
  bool isMeasured = false;
  Unit timeUnit = {};
  Unit memoryUnit = {};
  /// For each rank. Only a simulation knows these two.
  std::vector<Memory> memory = {};
  std::vector<Action> criticalPath = {};
  double memoryLimit = Costs::unlimited;
  /// Follows the figures in the track's heading.
  std::string remark = {};
  /// For each rank, where a profiler has shown more of the step than the timeline holds.
  std::vector<TimeByCause> idleTime = {};

  double peakMemory() const;
};

/// A schedule that `checkExplorable` refuses gets no levels of memory and no critical path.
llvm::Expected<Track> simulatedTrack(const Source &source, const Costs &costs);

/// Refuses with `limit` a timeline that is too large for a page or a graph, which both follow every
/// action's needs.
llvm::Error checkExplorable(const Program &program);

} // namespace schedc

// Timelines as one interactive page that needs no network. Its parts are the files of page/.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

/// A timeline, and what else the page shows of it.
struct Track {
  struct Level {
    double during;
    double after;
  };
  struct Memory {
    double floor = 0;
    /// For each of the rank's actions.
    std::vector<Level> levels = {};
  };

  Timeline timeline;
  bool isMeasured = false;
  /// For each rank. Only a simulation knows these two.
  std::vector<Memory> memory = {};
  std::vector<Action> criticalPath = {};
  /// Follows the figures in the track's heading.
  std::string remark = {};
};

/// Refuses with `limit` a schedule too large for a browser.
llvm::Expected<Track> simulatedTrack(const Source &source, const Costs &costs);

/// Simulated tracks stand one above the other, on one time axis. A measured track must follow its
/// prediction, and the two are then paired rank by rank.
void writeHtml(llvm::ArrayRef<Track> tracks, llvm::raw_ostream &out);

} // namespace schedc

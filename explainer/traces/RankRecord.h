// What one rank did, boiled down from its trace, so that only one trace is in memory at a time.
#pragma once

#include "explainer/traces/FindCells.h"
#include "explainer/traces/Waits.h"

#include <set>

namespace schedc {

struct RecordedCell : IssuedCell {
  /// When it ran: on the device, if the trace has one.
  Interval time = {};
  Delays within = {};
  /// When the host next posted a send.
  double sentAt = 0;
  /// False if it ran no kernel. Its time is then only that of its place in the row.
  bool isSeen = true;
  bool runsAutograd = false;
};

/// Times are in seconds since `origin`, by the rank's own clock.
struct RankRecord {
  std::string path;
  std::string host;
  double origin = 0;
  /// In the whole job.
  int rank = 0;
  std::vector<std::vector<int>> groups;

  /// Where its cells name no stage, these tell its place in the pipeline.
  bool isFirstStage = false;
  bool isLastStage = false;
  bool hasDeviceTimes = false;
  /// It ran on a GPU, but the trace has only the host's side.
  bool lacksDeviceTimes = false;

  /// Of all steps, in order.
  std::vector<RecordedCell> cells = {};
  /// The stages that each of its stages is seen to send activations to.
  std::set<std::pair<int, int>> edges = {};
  /// Those between its cells.
  Waits waits = {};
  /// On the host, and then when the device had got that far.
  std::vector<std::pair<StepMark, Interval>> marks = {};
};

/// The record has no cells if the trace shows no pipeline.
RankRecord recordOf(const Trace &trace, int rank);

} // namespace schedc

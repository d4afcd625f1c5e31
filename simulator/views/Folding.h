// How a long step fits a page: its start and its end are drawn action by action, and the steady
// state between them is folded into a summary.
#pragma once

#include "simulator/views/Scene.h"

namespace schedc {

/// A stretch of the time axis.
struct Section {
  Interval time;
  bool isSummary = false;
};

/// The two ends of the window, and the times in it at which a pipeline fills or drains, in order.
/// It fills until every rank has run a backward, and drains once a rank starts its last forward.
std::vector<Interval> fillAndDrain(const Scene &scene);

/// Sections that cover the window. Each of `stretches` grows into the steady state until it has the
/// length that `lengthFor` gives for its own, and whatever remains between them is a summary.
std::vector<Section> foldBetween(std::vector<Interval> stretches, Interval window,
                                 llvm::function_ref<double(double)> lengthFor);

/// Say which of `sections` are summaries, and how to see their actions, or nothing if none is. A
/// window of `room` has room for labels.
std::vector<std::string> notesOnSummaries(const Scene &scene, llvm::ArrayRef<Section> sections,
                                          double room);

/// "--window 7..7.5 shows ...": a window of at most `room` in the middle of `time`.
std::string howToSeeMore(const Scene &scene, Interval time, double room);

} // namespace schedc

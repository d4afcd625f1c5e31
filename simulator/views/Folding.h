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

/// What a view needs in order to label every action of a window.
struct LabelledWindow {
  double longest;
  /// The ranks are too many for a page, however short the window.
  bool needsFull = false;
};

/// Say which of `sections` are summaries, and how to see their actions. Empty if none is.
std::vector<std::string> notesOnSummaries(const Scene &scene, llvm::ArrayRef<Section> sections,
                                          LabelledWindow labelled);

/// "--window 7..7.5 shows a part...", with a window in the middle of `time`.
std::string howToSeeMore(const Scene &scene, Interval time, LabelledWindow labelled);

} // namespace schedc

// What a view is to show: one or two tracks, with the user's options worked out for them.
#pragma once

#include "simulator/views/Style.h"
#include "simulator/views/Track.h"
#include "simulator/views/ViewOptions.h"

namespace schedc {

/// One track of a scene.
struct Panel {
  const Track &track;
  /// "measured" and "predicted", or "A" and "B". Empty if it is the only one.
  std::string role;
  /// Of the timeline, so without memory.
  Figures figures;
  Palette palette;

  const Timeline &timeline() const { return track.timeline; }
  const Shape &shape() const { return track.timeline.program.shape; }
  /// The part of `time` before this track's step ends.
  Interval withinStep(Interval time) const { return clipped(time, {0, figures.makespan()}); }
};

struct Scene {
  /// `tracks` must outlive the scene. They are one timeline, two schedules to compare, or a
  /// measurement and its prediction in either order. Refuses with `usage` a window that misses
  /// them.
  static llvm::Expected<Scene> of(llvm::ArrayRef<Track> tracks, const ViewOptions &options);

  /// A measurement comes before its prediction.
  std::vector<Panel> panels = {};
  /// Printable, but not escaped, as are all the words below.
  std::string title = {};
  Unit timeUnit = {};
  Unit memoryUnit = {};
  /// The longest makespan. It is never zero.
  double duration = 0;
  /// In the timelines' own time, and within the duration.
  Interval window = {};
  bool isFull = false;

  bool hasWindow() const { return window != Interval{0, duration}; }
  /// "makespan 33, bubble 27.3%", with a role in front and more figures behind where there are any.
  std::string headingOf(const Panel &panel) const;
  /// "2 s to 3.5 s".
  std::string spanInWords(Interval time) const;
  /// "Only 2 s to 3.5 s is shown.", or nothing if there is no window.
  std::string noteOnWindow() const;
  /// Round times within `time`, at least `spacing` apart.
  std::vector<double> ticks(Interval time, double spacing) const;
  std::string tickInWords(double time) const { return timeInWords(time, timeUnit, 10); }

  /// The lanes beside the cells on which any rank spends time.
  std::vector<Lane> sideLanes() const;
  /// The passes that occur, for a legend.
  std::vector<Pass> passes() const;
  /// The time of the cell that a view must have room to label: the shortest, unless that is far
  /// shorter than most, or than the step.
  double shortCell() const;
  int64_t actionsInWindow() const;
};

/// Refuses with `limit` more actions than can be drawn one by one in seconds.
llvm::Error checkDrawable(int64_t actions);

} // namespace schedc

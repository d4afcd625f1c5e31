// Scenes for the tests of the views.
#pragma once

#include "simulator/views/Views.h"
#include "tests/support/Schedules.h"

namespace schedc::test {

inline Track trackOf(const Source &source, const std::string &costs = "{}") {
  return valueOf(simulatedTrack(source, costsFor(source, costs)));
}

/// What `view` makes of `tracks`. Throws if it refuses.
inline std::string
drawingOf(llvm::ArrayRef<Track> tracks, const ViewOptions &options,
          llvm::function_ref<llvm::Error(const Scene &, llvm::raw_ostream &)> view) {
  const Scene scene = valueOf(Scene::of(tracks, options));
  return outputOf([&](llvm::raw_ostream &out) { return view(scene, out); });
}

/// The window that a drawing suggests.
inline Interval windowSuggestedIn(llvm::StringRef drawing) {
  return valueOf(readWindow("window", drawing.split("window ").second.split(' ').first));
}

} // namespace schedc::test

// How a command hands its timelines to the user.
#pragma once

#include "simulator/views/Views.h"
#include "tools/schedc/Commands.h"

namespace schedc {

/// Refuses with `usage` an `-o` that no view of `subject` can go into. Call it before long work.
llvm::Error checkDrawingPath(const Request &request, Subject subject);

/// Draws one or two tracks, as `Scene::of` takes them, into the file that `-o` names or else into
/// the terminal. It follows the flags of `Cli::addViewFlags`.
llvm::Error deliverDrawing(llvm::ArrayRef<Track> tracks, const Request &request, Report &report);

/// The same for a track's dependencies. With no file they are DOT on standard output.
llvm::Error deliverGraph(const Track &track, const Request &request, Report &report);

} // namespace schedc

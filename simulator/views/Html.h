// Timelines as one interactive page that needs no network. Its parts are the files of page/.
#pragma once

#include "simulator/views/Scene.h"

namespace schedc {

/// Simulated tracks stand one above the other, on one time axis. A measurement and its prediction
/// must have the same rows, and are paired rank by rank. The page opens on the scene's window.
/// Refuses what `checkExplorable` does.
llvm::Error writeHtml(const Scene &scene, llvm::raw_ostream &out);

} // namespace schedc

// A whole mesh in one process.
#pragma once

#include "schedc/Mesh.h"

namespace schedc {

/// Calls `body` on a thread for each place. Waits for all, and rethrows the first exception.
void forEachPlace(int places, const std::function<void(int place)> &body);

} // namespace schedc

// Finds where the written order of sends and receives wastes time.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

struct Stall {
  /// With each rank's transfers in one queue, as on one NCCL communicator.
  double makespan;
  /// Names the receive that holds up a ready send for longest, if there is one.
  std::string cause;
};

/// Returns nothing unless `source` writes out its transfers, and in a slower order than lowering
/// would choose.
std::optional<Stall> findStall(const Source &source, const Costs &costs);

} // namespace schedc

// A whole mesh in one process.
#pragma once

#include "runtime/mesh/Group.h"
#include "schedc/Mesh.h"

namespace schedc {

/// A place's membership of its pipeline and of its replicas, with no transports yet. Each group has
/// keys of its own in `store`. Places count through the replicas first.
std::array<Membership, 2> membershipsOf(int place, int ranks, int replicas,
                                        const c10::intrusive_ptr<c10d::Store> &store);

/// Calls `body` on a thread for each place. Waits for all, and rethrows the first exception.
void forEachPlace(int places, const std::function<void(int place)> &body);

} // namespace schedc

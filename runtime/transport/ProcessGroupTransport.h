// A transport over any c10d process group.
#pragma once

#include "runtime/mesh/Group.h"
#include "schedc/Mesh.h"

namespace schedc {

/// A null `group` stands for a rank on its own.
Membership membershipOf(const c10::intrusive_ptr<c10d::ProcessGroup> &group,
                        c10::Device device = c10::kCPU);

/// Meets the other members through `store`, and blocks until they have all come.
c10::intrusive_ptr<c10d::ProcessGroup> makeGlooGroup(const c10::intrusive_ptr<c10d::Store> &store,
                                                     int member, int size,
                                                     std::chrono::milliseconds timeout,
                                                     bool isLoopbackOnly);

} // namespace schedc

// A transport over any c10d process group.
#pragma once

#include "runtime/transport/Transport.h"

namespace c10d {
class ProcessGroup;
}

namespace schedc {

/// `original` is `group` itself, or the trainer's group of which that is a copy. The trainer sets
/// its timeouts there, so the shorter of the two counts.
std::unique_ptr<Transport> makeProcessGroupTransport(c10::intrusive_ptr<c10d::ProcessGroup> group,
                                                     c10::Device device,
                                                     c10d::ProcessGroup &original);

} // namespace schedc

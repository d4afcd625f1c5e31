// Makes a Gloo process group, for trainers that bring none. Nothing else needs Gloo's headers.
#pragma once

#include "runtime/mesh/Membership.h"

namespace schedc {

/// Meets the other members through the seat's store, and blocks until they have all come. `host` is
/// the numeric address to listen at.
c10::intrusive_ptr<c10d::ProcessGroup> makeGlooGroup(const Seat &seat, const std::string &host,
                                                     std::chrono::milliseconds timeout);

} // namespace schedc

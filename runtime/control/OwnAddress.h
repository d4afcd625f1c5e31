// The address at which other ranks reach this one's host.
#pragma once

#include <string>

namespace schedc {

// Each is the numeric address that the library chooses for its own sockets, so wherever that
// library's ranks can reach each other, ours can.

/// That of `GLOO_SOCKET_IFNAME`, or else of the host's name, or else loopback.
std::string glooAddress();

/// That of `NCCL_SOCKET_IFNAME`, or else of InfiniBand, or else of the first real interface.
std::string ncclAddress();

} // namespace schedc

// The ways of joining a group of ranks.
#pragma once

#include "runtime/control/Group.h"
#include "schedc/Mesh.h"

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace schedc {

using ProcessGroupPointer = c10::intrusive_ptr<c10d::ProcessGroup>;
using StorePointer = c10::intrusive_ptr<c10d::Store>;
using TransportMaker = std::function<std::unique_ptr<Transport>(Mailbox &, Alarm &)>;

/// The default is a group of one, which needs nothing.
struct Membership {
  int self = 0;
  int size = 1;
  /// May block, on a thread that is left behind if it does so for too long.
  std::function<std::shared_ptr<Channel>()> openChannel = {};
  TransportMaker makeTransport = {};
  /// Set if the job may have ranks outside this mesh: the store that all of them share.
  StorePointer jobStore = {};
};

/// A member's number in a group, and the keys of the job's store that are that group's.
struct Seat {
  int self;
  int size;
  StorePointer store;
};

/// A place's seats in its pipeline and among its replicas. Places count through the replicas first.
std::array<Seat, 2> seatsOf(int place, int ranks, int replicas, const StorePointer &store);

/// With no transport yet. This member listens for notices at the numeric address `host`.
Membership membershipAt(const Seat &seat, const std::string &host, Seconds timeout);

/// A null `group` stands for a rank on its own. Tensors go through `carrier`, which is `group` or
/// a copy of it.
Membership membershipOf(const ProcessGroupPointer &group, const ProcessGroupPointer &carrier,
                        c10::Device device, Seconds timeout);

/// c10d's own timeouts come well after ours, so that ours, which says more, is the one seen.
std::chrono::milliseconds c10dTimeoutFor(Seconds timeout);

} // namespace schedc

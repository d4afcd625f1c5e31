// The ranks along one axis of the mesh: those of a pipeline, or the replicas of one rank.
#pragma once

#include "runtime/mesh/Mailbox.h"
#include "runtime/transport/Transport.h"

#include <set>

namespace schedc {

using TransportMaker = std::function<std::unique_ptr<Transport>(Mailbox &)>;

/// How to join a group. The default is a group of one, which needs nothing.
struct Membership {
  int self = 0;
  int size = 1;
  c10::intrusive_ptr<c10d::Store> store = {};
  TransportMaker makeTransport = {};
};

/// A place's membership of its pipeline and of its replicas, with no transports yet. Each group has
/// keys of its own in `store`. Places count through the replicas first.
std::array<Membership, 2> membershipsOf(int place, int ranks, int replicas,
                                        const c10::intrusive_ptr<c10d::Store> &store);

struct Group {
  /// "rank" or "replica": what its members are called.
  const char *noun;
  int self;
  int size;
  /// Both are null in a group of one.
  std::unique_ptr<Mailbox> mailbox = {};
  std::unique_ptr<Transport> transport = {};
  std::set<int> connected = {};
};

} // namespace schedc

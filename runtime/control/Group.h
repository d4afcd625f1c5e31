// The ranks along one axis of the mesh: those of a pipeline, or the replicas of one rank.
#pragma once

#include "runtime/control/Mailbox.h"
#include "runtime/transport/Transport.h"

#include <set>

namespace schedc {

struct Group {
  /// "rank" or "replica": what its members are called.
  const char *noun;
  int self;
  int size;
  /// Both are null in a group of one.
  std::unique_ptr<Mailbox> mailbox = {};
  std::unique_ptr<Transport> transport = {};
  /// Each group has a communication stream of its own, so that no transfer waits for a collective
  /// of the replicas.
  std::unique_ptr<Streams> streams = {};
  std::set<int> connected = {};
};

} // namespace schedc

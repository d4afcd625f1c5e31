// Carries notices between the hosts of a group's members.
//
// Nothing of c10d's would do. The job's store is one server for all ranks, goes when the rank that
// hosts it has finished, and grows with every notice if it is a file. NCCL would make the host wait
// for the device. A TCPStore for each rank would ask DNS at every connection.
#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace schedc {

/// One member's end.
class Channel {
public:
  virtual ~Channel() = default;

  /// May block, and throws if `peer` cannot be reached at all. What goes to a peer that has left is
  /// dropped. Calls for different peers may run at once.
  virtual void send(int peer, const std::string &bytes) = 0;

  struct Arrival {
    int from;
    /// Empty after the last from a member that has left, as when its process has ended.
    std::optional<std::string> bytes;
  };
  /// For one thread. Blocks until something comes, and returns nothing after `stopReceiving`.
  virtual std::optional<Arrival> receive() = 0;
  virtual void stopReceiving() = 0;
};

/// One for each member, for threads of this process.
std::vector<std::shared_ptr<Channel>> makeThreadChannels(int members);

/// Listens at the numeric address `host`, and trades addresses with the other members through
/// `store`, which is not used again. Blocks until all have come.
std::shared_ptr<Channel> openTcpChannel(c10d::Store &store, int self, int size,
                                        const std::string &host, std::chrono::milliseconds timeout);

} // namespace schedc

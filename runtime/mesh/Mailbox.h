// Small messages from host to host, through a c10d store: shapes, fingerprints and bad news.
#pragma once

#include "runtime/mesh/Worker.h"

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <map>

namespace schedc {

/// Messages of one topic between two members arrive in order. Sending never blocks. A store's
/// calls can hang if its server does, so they all run on a Worker. Safe from any thread.
class Mailbox {
public:
  enum class Topic : uint8_t { Setup, Step, Layout, Farewell };

  Mailbox(c10::intrusive_ptr<c10d::Store> store, int self, int size, Alarm &alarm);

  void send(int peer, Topic topic, std::string message);
  /// Throws when the alarm is raised or its timeout passes.
  std::string receive(int peer, Topic topic);

  /// Tells all members, unless one has already.
  void announceFailure(const std::string &message);
  /// Raises the alarm if an earlier call's look at the store found a failure. Never blocks.
  void listenForFailure();
  /// Waits a moment for a peer's account of a failure, which says more than a broken connection.
  std::optional<std::string> awaitFailure();

  const int self;
  const int size;
  Alarm &alarm;

private:
  /// Only the worker touches this.
  struct Remote {
    c10::intrusive_ptr<c10d::Store> store;
    std::string prefix;
  };

  std::string nextKey(int from, int to, Topic topic);
  std::future<std::optional<std::string>> fetch(std::string key);

  const std::shared_ptr<Remote> remote;
  std::mutex mutex;
  std::map<std::tuple<int, int, Topic>, uint64_t> counts;
  std::future<std::optional<std::string>> news;
  Worker worker;
};

} // namespace schedc

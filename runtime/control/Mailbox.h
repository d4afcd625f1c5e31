// Notices from host to host, outside the program: shapes, fingerprints and bad news.
#pragma once

#include "runtime/control/Channel.h"
#include "runtime/streams/Worker.h"

#include <map>
#include <set>

namespace schedc {

/// A notice goes straight to its receiver, where a thread waits for it, so nothing polls. Notices
/// of one topic from one member arrive in order. Safe from any thread. Whatever waits throws when
/// the alarm is raised or its timeout passes.
class Mailbox {
public:
  /// `Exchange`, `Step`, `Tuning` and `Failure` are for broadcasts, and the others for one member.
  enum class Topic : uint8_t { Setup, Exchange, Step, Tuning, Spec, Tie, Vote, Failure, Hello };

  /// Blocks until all members have made theirs.
  Mailbox(std::shared_ptr<Channel> channel, int self, int size, Alarm &alarm);
  ~Mailbox();
  Mailbox(const Mailbox &) = delete;
  Mailbox &operator=(const Mailbox &) = delete;

  /// These two never block. A broadcast is passed from neighbour to neighbour, so no member sends
  /// more than two notices for it, however large the group.
  void send(int peer, Topic topic, const std::string &notice);
  void broadcast(Topic topic, const std::string &notice);
  std::string receive(int origin, Topic topic);
  /// Waits until every notice so far has left, after which this process may end.
  void flush();

  /// For each flag, whether any member has it set. All must call it, with as many flags.
  std::vector<bool> anyOf(const std::vector<bool> &flags);

  /// Tells all members, unless one has already. Waits a moment at most for the notice to leave.
  void announceFailure(const std::string &message);
  /// Another member's account of a failure, if one has come or comes within `patience`.
  std::optional<std::string> failure(Seconds patience = Seconds(0));

  const int self;
  const int size;

private:
  struct Header {
    int origin;
    Topic topic;
  };
  /// Notices on their way out. Sending can hang, so it runs on Workers, which share this.
  struct Outbox;

  static bool isBroadcast(Topic topic);
  void post(int peer, const Header &header, const std::string &notice);
  void passOn(const Header &header, const std::string &notice);
  void listen();
  void deliver(const Channel::Arrival &arrival);
  void checkWait(Instant start);
  bool awaitOutbox(Seconds patience);
  void stopListening();

  Alarm &alarm;
  const std::shared_ptr<Outbox> outbox;
  /// Connecting to a host that has gone takes long, and must not hold up the news of a failure.
  Worker toNeighbours;
  Worker toOthers;

  std::mutex mutex;
  std::condition_variable arrived;
  std::map<std::pair<int, Topic>, std::deque<std::string>> notices;
  std::set<int> departed;
  std::optional<std::string> news;
  std::thread listener;
};

} // namespace schedc

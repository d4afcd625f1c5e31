// Ends a rank's waiting when one of its communication streams stands still, or when any rank fails.
#pragma once

#include "runtime/control/Activity.h"

#include <list>

namespace schedc {

/// It has a thread of its own because the host can be stuck where it cannot look at the alarm:
/// in a full launch queue, or in a stage that reads a tensor back from the device.
///
/// On a device, a step's transfers go on after the call has returned. To abort them then would let
/// the trainer's queued work, such as its optimizer, run on garbage with no exception to tell it.
/// So between calls the watchdog only reports a failure. The next call aborts and throws; if none
/// comes before the timeout, the trainer is waiting for the device, and the process is ended.
class Watchdog {
public:
  /// `rankName` is "rank 2", or "rank 2 of replica 1".
  Watchdog(Alarm &alarm, std::string rankName);
  ~Watchdog();
  Watchdog(const Watchdog &) = delete;
  Watchdog &operator=(const Watchdog &) = delete;

  /// `group` has its mailbox, transport and streams, or never will. It must outlive the watchdog.
  void watch(Group &group);
  /// Call this before each `Streams::communicate`.
  void expect(const Group &group, const Activity &job);

  /// After it, the programs of the jobs that have ended may go.
  void forgetFinished();

  /// Once the alarm is raised: tells the other ranks, if that has not been done. Returns this
  /// rank's account, which places it at `hostActivity` if no job was stuck.
  std::string announce(const Activity &hostActivity);
  /// After `announce`: aborts the transports, and stops watching.
  void abort();
  /// For a failure that no exception can carry to the trainer.
  [[noreturn]] static void endProcess(const std::string &account);

  /// Whether the trainer is in a call of ours, which will throw if the alarm is raised.
  std::atomic<bool> isInCall = false;

private:
  struct Unfinished {
    Activity job;
    Instant issued;
  };

  /// What is known of one group's communication stream.
  struct Lane {
    Group &group;
    std::deque<Unfinished> unfinished = {};
    uint64_t finished = 0;
    Instant lastProgress = {};
  };

  void patrol();
  bool pause(std::unique_lock<std::mutex> &lock);
  void inspect(Lane &lane);
  std::optional<std::string> timeoutOf(const Lane &lane) const;
  const Lane *mostStalled();
  const std::string &announceOnce(const Activity &hostActivity);
  void abortTransports();

  Alarm &alarm;
  const std::string rankName;

  std::mutex mutex;
  std::condition_variable stopping;
  bool isStopping = false;
  std::list<Lane> lanes;
  /// Once the others have been told.
  std::optional<std::string> account;
  std::thread thread;
};

} // namespace schedc

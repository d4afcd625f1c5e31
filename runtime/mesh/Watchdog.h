// Ends a rank's waiting when its communication stream stands still, or when any rank fails.
#pragma once

#include "runtime/mesh/Activity.h"
#include "runtime/mesh/Streams.h"

namespace schedc {

/// It has a thread of its own because the host can be stuck where it cannot look at the alarm:
/// in a full launch queue, or in a stage that reads a tensor back from the device.
class Watchdog {
public:
  Watchdog(Alarm &alarm, Streams &streams, std::array<Group *, 2> groups);
  ~Watchdog();
  Watchdog(const Watchdog &) = delete;
  Watchdog &operator=(const Watchdog &) = delete;

  /// Call this before each `Streams::communicate`.
  void expect(const Activity &job);

  /// Once the alarm is raised: aborts the transports, and returns the job that was stuck, if any.
  std::optional<Activity> abort();

private:
  void patrol();
  void inspect();
  void forgetFinished();

  Alarm &alarm;
  Streams &streams;
  const std::array<Group *, 2> groups;

  std::mutex mutex;
  std::condition_variable stopping;
  bool isStopping = false;
  bool hasAborted = false;
  std::deque<Activity> unfinished;
  uint64_t finished = 0;
  Instant lastProgress;
  std::thread thread;
};

} // namespace schedc

#include "runtime/mesh/Watchdog.h"

namespace schedc {

Watchdog::Watchdog(Alarm &alarm, Streams &streams, std::array<Group *, 2> groups)
    : alarm(alarm), streams(streams), groups(groups), thread([this] { patrol(); }) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex);
    isStopping = true;
  }
  stopping.notify_one();
  thread.join();
}

void Watchdog::expect(const Activity &job) {
  const std::lock_guard lock(mutex);
  if (unfinished.empty())
    lastProgress = std::chrono::steady_clock::now();
  unfinished.push_back(job);
}

void Watchdog::forgetFinished() {
  for (const uint64_t now = streams.finished(); finished < now; ++finished) {
    unfinished.pop_front();
    lastProgress = std::chrono::steady_clock::now();
  }
}

void Watchdog::patrol() {
  std::unique_lock lock(mutex);
  while (!stopping.wait_for(lock, glance, [&] { return isStopping; }) && !alarm.isRaised()) {
    try {
      inspect();
    } catch (...) {
      alarm.raise({describeCurrentException()});
    }
  }
  lock.unlock();
  if (alarm.isRaised())
    abort();
}

void Watchdog::inspect() {
  forgetFinished();
  // A stream that moves needs no questions, which keeps a healthy job's load off the store.
  const Seconds still = since(lastProgress);
  if (unfinished.empty() || still < 5 * glance)
    return;
  for (const Group *group : groups) {
    if (group->size > 1) {
      group->transport->poll();
      group->mailbox->listenForFailure();
    }
  }
  if (still > alarm.timeout)
    alarm.raise({timeoutMessage(alarm.timeout)});
}

std::optional<Activity> Watchdog::abort() {
  const std::lock_guard lock(mutex);
  if (!std::exchange(hasAborted, true)) {
    forgetFinished(); // For the last time: aborted jobs would count as finished.
    for (const Group *group : groups)
      if (group->transport)
        group->transport->abort();
  }
  return unfinished.empty() ? std::nullopt : std::optional(unfinished.front());
}

} // namespace schedc

// What every wait in the runtime looks at, so that none can last for ever.
#pragma once

#include "runtime/Errors.h"

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace schedc {

using Seconds = std::chrono::duration<double>;
using Instant = std::chrono::steady_clock::time_point;

inline Seconds since(Instant start) { return std::chrono::steady_clock::now() - start; }

/// The longest that a wait goes without looking at the alarm.
inline constexpr std::chrono::milliseconds glance{20};

/// A wait this long is a stall. Only a stalled rank heeds the failure of another, so that work
/// which can still finish does.
inline constexpr std::chrono::milliseconds stallThreshold = 5 * glance;

/// Pauses for a polling loop: each is a small share of the time waited so far.
class Backoff {
public:
  Seconds waited() const { return since(start); }
  void pause() const {
    std::this_thread::sleep_for(std::clamp(waited() / 32, Seconds(10e-6), Seconds(2e-3)));
  }

private:
  Instant start = std::chrono::steady_clock::now();
};

/// Raised once, by whichever thread first sees a failure, and never lowered.
class Alarm {
public:
  Alarm(Seconds timeout, std::function<void()> whileWaiting)
      : timeout(timeout), whileWaiting(std::move(whileWaiting)) {}

  enum class Origin : uint8_t {
    /// The trainer's thread, as when a stage throws. The message names the rank and the place.
    Host,
    /// Another rank, whose own account the message is.
    Peer,
    /// A transport or the device reported an error.
    Link,
    Timeout,
  };

  struct Cause {
    Origin origin = Origin::Host;
    std::string message;
  };

  /// Returns whether this was the first cause.
  bool raise(Cause why) {
    const std::lock_guard lock(mutex);
    if (raised)
      return false;
    first = std::move(why);
    return raised = true;
  }

  bool isRaised() const { return raised; }
  /// Requires `isRaised`.
  const Cause &cause() const { return first; }

  void check() const {
    if (raised)
      throwRuntime("{0}", first.message);
  }

  /// For a thread that has waited a while: lets the trainer interrupt, if this is its thread.
  void checkWhileWaiting() const {
    check();
    if (whileWaiting && std::this_thread::get_id() == host)
      whileWaiting();
  }

  /// Why a wait has lasted too long, if it has. Our timeout counts from the last progress, but a
  /// process group's counts from the issue of the work. That one ends the process, so ours is a
  /// tenth shorter, which leaves time to say who waited for whom.
  std::optional<std::string> checkTimeouts(Seconds sinceProgress, Seconds sinceIssue) const {
    if (const Seconds ours = timeout; sinceProgress > ours)
      return text("timed out after {0} s (the timeout option allows longer)", number(ours.count()));
    if (const Seconds theirs = groupTimeout; sinceIssue > 0.9 * theirs)
      return text("timed out just ahead of the process group's own timeout of {0} s",
                  number(theirs.count()));
    return std::nullopt;
  }

  /// One turn of a wait that began at `start`: throws if it must end.
  void checkWaitSince(Instant start) const {
    checkWhileWaiting();
    if (const std::optional<std::string> message = checkTimeouts(since(start), since(start)))
      throwRuntime("{0}", *message);
  }

  template <typename T> T await(std::future<T> result) const {
    const Instant start = std::chrono::steady_clock::now();
    while (result.wait_for(glance) != std::future_status::ready)
      checkWaitSince(start);
    return result.get();
  }

  std::atomic<Seconds> timeout;
  /// The shortest timeout of the process groups in use.
  std::atomic<Seconds> groupTimeout = Seconds::max();
  std::atomic<std::thread::id> host;

private:
  const std::function<void()> whileWaiting;
  std::mutex mutex;
  std::atomic<bool> raised = false;
  Cause first;
};

} // namespace schedc

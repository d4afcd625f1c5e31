// What every wait in the runtime looks at, so that none can last for ever.
#pragma once

#include "runtime/Errors.h"

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <thread>

namespace schedc {

using Seconds = std::chrono::duration<double>;
using Instant = std::chrono::steady_clock::time_point;

inline Seconds since(Instant start) { return std::chrono::steady_clock::now() - start; }

inline std::string timeoutMessage(Seconds timeout) {
  return text("timed out after {0} s (the timeout option allows longer)", number(timeout.count()));
}

/// The longest that a wait goes without looking at the alarm.
inline constexpr std::chrono::milliseconds glance{20};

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

  struct Cause {
    std::string message;
    /// Another rank failed, and `message` is its own account.
    bool isHearsay = false;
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

  const Seconds timeout;
  std::atomic<std::thread::id> host;

private:
  const std::function<void()> whileWaiting;
  std::mutex mutex;
  std::atomic<bool> raised = false;
  Cause first;
};

} // namespace schedc

// A thread for calls that may block beyond our control.
#pragma once

#include "runtime/streams/Alarm.h"

#include <condition_variable>
#include <deque>
#include <future>

namespace schedc {

/// For a Worker that aborts a communicator. NCCL can take over half a second for that, and a
/// process that exits meanwhile can crash in it.
inline constexpr Seconds abortGrace{5};

/// Runs jobs in order. When the Worker goes it waits `grace` for them. If one is stuck, the thread
/// is then left behind, so a job must own everything that it touches.
class Worker {
public:
  explicit Worker(Seconds grace = Seconds(0.5));
  ~Worker();
  Worker(const Worker &) = delete;
  Worker &operator=(const Worker &) = delete;

  /// The job's result or exception is in the future, which may be dropped.
  template <typename Job> std::future<std::invoke_result_t<Job>> post(Job job) {
    auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Job>()>>(std::move(job));
    auto result = task->get_future();
    push([task] { (*task)(); });
    return result;
  }

private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<void()>> jobs;
    bool isClosed = false;
    bool hasEnded = false;
  };

  void push(std::function<void()> job);

  const Seconds grace;
  const std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::thread thread;
};

} // namespace schedc

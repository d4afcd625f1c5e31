// A thread for calls that may block beyond our control.
#pragma once

#include "runtime/streams/Alarm.h"

#include <condition_variable>
#include <deque>
#include <future>

namespace schedc {

/// Runs jobs in order. If one is stuck when the Worker goes, the thread is left behind, so a job
/// must own everything that it touches.
class Worker {
public:
  Worker();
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

  const std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::thread thread;
};

} // namespace schedc

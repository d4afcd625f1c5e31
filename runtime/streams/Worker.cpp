#include "runtime/streams/Worker.h"

namespace schedc {

Worker::Worker(Seconds grace) : grace(grace) {
  thread = std::thread([queue = queue] {
    std::unique_lock lock(queue->mutex);
    while (true) {
      queue->changed.wait(lock, [&] { return queue->isClosed || !queue->jobs.empty(); });
      if (queue->jobs.empty())
        break;
      std::function<void()> job = std::move(queue->jobs.front());
      queue->jobs.pop_front();
      lock.unlock();
      std::exchange(job, nullptr)();
      lock.lock();
    }
    queue->hasEnded = true;
    queue->changed.notify_all();
  });
}

Worker::~Worker() {
  std::unique_lock lock(queue->mutex);
  queue->isClosed = true;
  queue->changed.notify_all();
  const bool hasEnded = queue->changed.wait_for(lock, grace, [&] { return queue->hasEnded; });
  lock.unlock();
  if (hasEnded)
    thread.join();
  else
    thread.detach();
}

void Worker::push(std::function<void()> job) {
  {
    const std::lock_guard lock(queue->mutex);
    queue->jobs.push_back(std::move(job));
  }
  queue->changed.notify_all();
}

} // namespace schedc

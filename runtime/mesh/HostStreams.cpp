#include "runtime/mesh/Streams.h"

#include <ATen/ops/empty.h>

#include <cstring>

namespace schedc {
namespace {

/// Waking a sleeping thread costs more than a small transfer does, so each side looks for the
/// other's progress for a moment before it sleeps. Yielding keeps that fair on a full machine.
template <typename Condition> void lingerUntil(Condition isMet) {
  constexpr std::chrono::microseconds moment{30};
  for (const Instant start = std::chrono::steady_clock::now(); !isMet() && since(start) < moment;)
    std::this_thread::yield();
}

class HostStreams final : public Streams {
public:
  explicit HostStreams(Alarm &alarm) : alarm(alarm), thread([this] { serve(); }) {}

  ~HostStreams() override {
    communicate(nullptr);
    thread.join();
  }

  // Compute has ended by the time that the host issues anything else, so only the compute stream
  // ever has to wait. An event is the number of jobs before its record.
  void record(Stream stream, int event) override {
    if (event >= std::ssize(events))
      events.resize(event + 1);
    events[event] = stream == Stream::Communication ? issued.load() : 0;
  }

  void wait(Stream stream, int event) override {
    if (stream == Stream::Compute && event < std::ssize(events))
      awaitJobs(events[event]);
  }

  void fence() override {}

  void communicate(std::function<void()> job) override {
    {
      const std::lock_guard lock(mutex);
      jobs.push_back(std::move(job));
    }
    ++issued;
    hasJobs.notify_one();
  }

  uint64_t finished() override { return succeeded; }
  void drain() override { awaitJobs(issued); }

  void quiesce() override {
    std::unique_lock lock(mutex);
    awaited = issued;
    progressed.wait(lock, [&] { return handled == issued; });
  }

  at::Tensor allocate(int64_t bytes) override { return at::empty({bytes}, at::kByte); }
  void copy(void *to, const void *from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void stamp(Stream, double *seconds) override { *seconds = secondsSinceEpoch(); }

private:
  void awaitJobs(uint64_t count) {
    if (succeeded < count)
      lingerUntil([&] { return succeeded >= count; });
    while (succeeded < count) {
      std::unique_lock lock(mutex);
      awaited = count;
      if (progressed.wait_for(lock, glance, [&] { return handled >= count; }) && succeeded >= count)
        return;
      lock.unlock();
      alarm.checkWhileWaiting();
    }
  }

  /// An empty job ends the thread.
  void serve() {
    while (const std::function<void()> job = nextJob()) {
      run(job);
      std::unique_lock lock(mutex);
      if (++handled == awaited) {
        lock.unlock();
        progressed.notify_one();
      }
    }
  }

  std::function<void()> nextJob() {
    if (handled == issued)
      lingerUntil([&] { return handled != issued; });
    std::unique_lock lock(mutex);
    hasJobs.wait(lock, [&] { return !jobs.empty(); });
    std::function<void()> job = std::move(jobs.front());
    jobs.pop_front();
    return job;
  }

  void run(const std::function<void()> &job) {
    if (alarm.isRaised())
      return;
    try {
      job();
      ++succeeded;
    } catch (...) {
      alarm.raise({describeCurrentException()});
    }
  }

  Alarm &alarm;
  std::vector<uint64_t> events;
  std::atomic<uint64_t> issued = 0;
  std::atomic<uint64_t> succeeded = 0;

  std::mutex mutex;
  std::condition_variable hasJobs;
  std::condition_variable progressed;
  std::deque<std::function<void()>> jobs;
  /// Counts the jobs that failed or were skipped, too.
  uint64_t handled = 0;
  uint64_t awaited = 0;
  std::thread thread;
};

} // namespace

Backend hostBackend() {
  return {c10::kCPU, [](Alarm &alarm) { return std::make_unique<HostStreams>(alarm); }};
}

} // namespace schedc

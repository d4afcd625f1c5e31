#include "runtime/mesh/Streams.h"

#include "llvm/ADT/ScopeExit.h"

#include <ATen/EmptyTensor.h>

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
    {
      const std::lock_guard lock(mutex);
      isStopping = true;
    }
    hasJobs.notify_one();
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
    communicateLazily([job = std::move(job)] {
      job();
      return true;
    });
    hurry();
  }

  void communicateLazily(std::function<bool()> hasEnded) override {
    const std::lock_guard lock(mutex);
    jobs.push_back(std::move(hasEnded));
    ++issued;
  }

  uint64_t finished() override { return succeeded; }
  void drain() override { awaitJobs(issued); }

  void quiesce() override {
    hurry();
    std::unique_lock lock(mutex);
    awaited = issued;
    progressed.wait(lock, [&] { return handled == issued; });
  }

  at::Tensor allocate(int64_t bytes) override { return at::detail::empty_cpu({bytes}, at::kByte); }
  bool isHostMemory() const override { return true; }
  void copy(void *to, const void *from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void stamp(Stream, double *seconds) override { *seconds = secondsSinceEpoch(); }

private:
  /// Has the thread run all jobs so far.
  void hurry() {
    {
      const std::lock_guard lock(mutex);
      due = issued.load();
    }
    hasJobs.notify_one();
  }

  /// The host runs the jobs that are not the thread's, which spares two changes of thread.
  void awaitJobs(uint64_t count) {
    while (succeeded < count) {
      alarm.check();
      const uint64_t onThread = std::min<uint64_t>(count, due);
      lingerUntil([&] { return handled >= onThread; });
      std::unique_lock lock(mutex);
      if (handled >= due && handled < count) {
        runNext(lock, [&] { alarm.checkWhileWaiting(); });
        continue;
      }
      awaited = std::min<uint64_t>(count, due);
      const bool isReached = progressed.wait_for(lock, glance, [&] { return handled >= awaited; });
      lock.unlock();
      if (!isReached)
        alarm.checkWhileWaiting();
    }
  }

  void serve() {
    std::unique_lock lock(mutex);
    while (!isStopping) {
      if (handled < due) {
        runNext(lock, [] {});
        const bool isAwaited = handled == awaited;
        lock.unlock();
        if (isAwaited)
          progressed.notify_one();
        lingerUntil([&] { return handled < due; });
        lock.lock();
        continue;
      }
      // A job must not lie so long that the watchdog takes it for stuck.
      const uint64_t lying = issued;
      if (hasJobs.wait_for(lock, glance) == std::cv_status::timeout && !isRunning)
        due = std::max<uint64_t>(due, lying);
    }
  }

  /// Lets go of `lock` meanwhile. What `betweenWaits` throws comes out here.
  void runNext(std::unique_lock<std::mutex> &lock, llvm::function_ref<void()> betweenWaits) {
    std::function<bool()> job = std::move(jobs.front());
    jobs.pop_front();
    isRunning = true;
    lock.unlock();
    const auto relock = llvm::make_scope_exit([&] {
      job = nullptr;
      lock.lock();
      isRunning = false;
      ++handled;
    });
    while (!alarm.isRaised() && !attempt(job))
      betweenWaits();
  }

  /// Returns whether the job is over, for better or worse.
  bool attempt(const std::function<bool()> &job) {
    try {
      if (!job())
        return false;
      ++succeeded;
    } catch (...) {
      alarm.raise({describeCurrentException()});
    }
    return true;
  }

  Alarm &alarm;
  std::vector<uint64_t> events;
  std::atomic<uint64_t> issued = 0;
  std::atomic<uint64_t> succeeded = 0;

  std::mutex mutex;
  std::condition_variable hasJobs;
  std::condition_variable progressed;
  std::deque<std::function<bool()>> jobs;
  /// Counts the jobs that failed or were skipped, too.
  std::atomic<uint64_t> handled = 0;
  /// The jobs before this one are the thread's.
  std::atomic<uint64_t> due = 0;
  uint64_t awaited = 0;
  bool isRunning = false;
  bool isStopping = false;
  std::thread thread;
};

} // namespace

Backend hostBackend() {
  return {c10::kCPU, [](Alarm &alarm) { return std::make_unique<HostStreams>(alarm); }};
}

} // namespace schedc

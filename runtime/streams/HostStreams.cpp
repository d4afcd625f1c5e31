#include "runtime/streams/Streams.h"

#include <ATen/EmptyTensor.h>

#include <condition_variable>
#include <deque>

namespace schedc {
namespace {

/// Looks out for a while before a thread goes to sleep. It yields meanwhile, since what it waits
/// for may need its core.
template <typename Condition> void spinUntil(Condition isMet, std::chrono::microseconds longest) {
  if (isMet())
    return;
  for (const Backoff spin; !isMet() && spin.waited() < longest;)
    std::this_thread::yield();
}

/// An idle core takes longer to wake than a small transfer takes to arrive.
constexpr std::chrono::milliseconds hostSpin{1};
/// Enough for the second of two transfers in a row. Any longer would be taken from the compute.
constexpr std::chrono::microseconds threadSpin{10};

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
  void join() override { awaitJobs(issued); }

  void communicate(Job job) override {
    {
      const std::lock_guard lock(mutex);
      jobs.push_back(std::move(job));
      ++issued;
    }
    hasJobs.notify_one();
  }

  uint64_t finished() override { return succeeded; }
  void drain() override { join(); }

  void quiesce() override {
    std::unique_lock lock(mutex);
    awaited = issued;
    progressed.wait(lock, [&] { return handled == issued; });
  }

  at::Tensor allocate(int64_t bytes) override { return at::detail::empty_cpu({bytes}, at::kByte); }
  void freeAfter(int, at::Tensor) override {} // Earlier jobs have ended when a later one runs.
  bool isHostMemory() const override { return true; }
  void readLater(const at::Tensor &tensor,
                 std::function<void(const at::Tensor &)> reader) override {
    reader(tensor);
  }

  at::Tensor allocateOnHost(int64_t bytes) override { return allocate(bytes); }
  std::function<void()> startCopies(llvm::function_ref<void()> copies, CopyTime *time) override {
    const double start = secondsSinceEpoch();
    copies();
    if (time)
      *time = {start, secondsSinceEpoch()};
    return [] {};
  }

  void stamp(Stream, double *seconds) override { *seconds = secondsSinceEpoch(); }

private:
  void awaitJobs(uint64_t count) {
    spinUntil([&] { return succeeded >= count; }, hostSpin);
    while (succeeded < count) {
      std::unique_lock lock(mutex);
      awaited = count;
      progressed.wait_for(lock, glance, [&] { return handled >= count; });
      lock.unlock();
      if (succeeded < count)
        alarm.checkWhileWaiting();
    }
  }

  void serve() {
    while (Job job = takeJob()) {
      run(std::move(job));
      std::unique_lock lock(mutex);
      const bool isAwaited = ++handled == awaited;
      lock.unlock();
      if (isAwaited)
        progressed.notify_one();
    }
  }

  /// Empty when the thread should end.
  Job takeJob() {
    spinUntil([&] { return handled < issued; }, threadSpin);
    std::unique_lock lock(mutex);
    hasJobs.wait(lock, [&] { return isStopping || !jobs.empty(); });
    if (isStopping)
      return {};
    Job job = std::move(jobs.front());
    jobs.pop_front();
    return job;
  }

  void run(Job job) {
    if (alarm.isRaised())
      return;
    try {
      std::exchange(job, nullptr)(); // What it holds is freed before anybody sees it end.
      ++succeeded;
    } catch (...) {
      alarm.raise({Alarm::Origin::Link, describeCurrentException()});
    }
  }

  Alarm &alarm;
  std::vector<uint64_t> events;
  std::atomic<uint64_t> issued = 0;
  std::atomic<uint64_t> succeeded = 0;

  std::mutex mutex;
  std::condition_variable hasJobs;
  std::condition_variable progressed;
  std::deque<Job> jobs;
  /// Counts the jobs that failed or were skipped, too.
  uint64_t handled = 0;
  uint64_t awaited = 0;
  bool isStopping = false;
  std::thread thread;
};

} // namespace

std::unique_ptr<Streams> makeHostStreams(Alarm &alarm) {
  return std::make_unique<HostStreams>(alarm);
}

} // namespace schedc

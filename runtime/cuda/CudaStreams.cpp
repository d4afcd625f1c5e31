#include "runtime/cuda/CudaBackend.h"

namespace schedc {
namespace {

struct EventDeleter {
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
};
using Event = std::unique_ptr<CUevent_st, EventDeleter>;

Event makeEvent(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  checkCuda(cudaEventCreateWithFlags(&event, flags), "cudaEventCreateWithFlags");
  return Event(event);
}

/// Nothing here blocks the host but `drain`, and that polls, so that the alarm can end it.
class CudaStreams final : public Streams {
public:
  CudaStreams(CudaHost host, StreamHandle communication, Alarm &alarm)
      : host(std::move(host)), communication(std::move(communication)), alarm(alarm) {}

  void record(Stream stream, int event) override { record(stream, numbered(event)); }
  void wait(Stream stream, int event) override { wait(stream, numbered(event)); }

  void fence() override {
    record(Stream::Compute, fenceEvent);
    wait(Stream::Communication, fenceEvent);
  }

  void communicate(std::function<void()> job) override {
    host.callOn(communication.get(), job);
    // Recording can block on a full launch queue, and then the watchdog must still get the lock.
    Event mark = takeSpareMark();
    record(Stream::Communication, mark);
    const std::lock_guard lock(mutex);
    marks.push_back(std::move(mark));
    ++issued;
  }

  uint64_t finished() override {
    const std::lock_guard lock(mutex);
    cudaSetDevice(host.ordinal); // The watchdog's thread starts out on device 0.
    for (; !marks.empty() && isReached(marks.front()); marks.pop_front())
      spareMarks.push_back(std::move(marks.front()));
    return issued - marks.size();
  }

  void drain() override {
    // This very thread must see the stream end, even if the watchdog has taken the last mark.
    record(Stream::Communication, drainEvent);
    await(drainEvent);
    finished();    // Frees the marks for the next step.
    alarm.check(); // Aborted kernels end too, but leave nothing of use.
    if (!stamps.empty())
      resolveStamps();
  }

  /// The caller is about to free buffers that aborted kernels may still write. If those take long
  /// to end, the compute stream, to which the memory goes back, is made to wait for them.
  void quiesce() override {
    stamps.clear();
    for (Backoff backoff; finished() < issued && backoff.waited() < 50 * glance;)
      backoff.pause();
    const std::lock_guard lock(mutex);
    if (!marks.empty())
      cudaStreamWaitEvent(host.computeStream(), marks.back().get(), cudaEventWaitDefault);
  }

  at::Tensor allocate(int64_t bytes) override {
    at::Tensor memory = host.allocate(bytes);
    fence(); // It may be a recycled block that queued compute still uses.
    return memory;
  }

  void copy(void *to, const void *from, size_t bytes) override {
    checkCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, host.computeStream()),
              "cudaMemcpyAsync");
  }

  void stamp(Stream stream, double *seconds) override {
    record(stream, stamps.emplace_back(makeEvent(cudaEventDefault), seconds).first);
  }

private:
  cudaStream_t handleOf(Stream stream) const {
    return stream == Stream::Compute ? host.computeStream() : communication.get();
  }

  Event takeSpareMark() {
    std::unique_lock lock(mutex);
    if (spareMarks.empty()) {
      lock.unlock();
      return makeEvent();
    }
    Event mark = std::move(spareMarks.back());
    spareMarks.pop_back();
    return mark;
  }

  const Event &numbered(int event) {
    while (event >= std::ssize(events))
      events.push_back(makeEvent());
    return events[event];
  }

  void record(Stream stream, const Event &event) const {
    checkCuda(cudaEventRecord(event.get(), handleOf(stream)), "cudaEventRecord");
  }

  void wait(Stream stream, const Event &event) const {
    checkCuda(cudaStreamWaitEvent(handleOf(stream), event.get(), cudaEventWaitDefault),
              "cudaStreamWaitEvent");
  }

  /// An error raises the alarm instead of throwing, since the watchdog asks even after a failure.
  bool isReached(const Event &event) {
    const cudaError_t status = cudaEventQuery(event.get());
    if (status == cudaErrorNotReady)
      cudaGetLastError(); // Or LibTorch's next check would take it for a failure.
    else if (status != cudaSuccess)
      alarm.raise({text("the device failed: {0}", cudaGetErrorString(status))});
    return status == cudaSuccess;
  }

  void await(const Event &event) {
    for (Backoff backoff; !isReached(event); backoff.pause())
      alarm.checkWhileWaiting();
  }

  /// Events tell only the time between them, so they are measured back from one that ends now.
  void resolveStamps() {
    const Event last = makeEvent(cudaEventDefault);
    record(Stream::Compute, last);
    await(last);
    const double now = secondsSinceEpoch();
    for (const auto &[event, seconds] : std::exchange(stamps, {})) {
      float milliseconds = 0;
      checkCuda(cudaEventElapsedTime(&milliseconds, event.get(), last.get()),
                "cudaEventElapsedTime");
      *seconds = now - milliseconds / 1e3;
    }
  }

  const CudaHost host;
  const StreamHandle communication;
  Alarm &alarm;
  std::vector<Event> events;
  const Event fenceEvent = makeEvent();
  const Event drainEvent = makeEvent();
  std::vector<std::pair<Event, double *>> stamps;

  std::mutex mutex;
  /// An event after each job that has not been seen to end.
  std::deque<Event> marks;
  std::vector<Event> spareMarks;
  uint64_t issued = 0;
};

} // namespace

Backend cudaBackend(const CudaHost &host) {
  checkCuda(cudaSetDevice(host.ordinal), "cudaSetDevice");
  // Non-blocking, or it would synchronise with the default stream, on which trainers compute.
  // CUDA clamps the priority to its highest, so that a transfer does not queue behind compute.
  constexpr int urgent = -100;
  cudaStream_t created = nullptr;
  checkCuda(cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, urgent),
            "cudaStreamCreateWithPriority");
  const StreamHandle stream(created, cudaStreamDestroy);
  return {host.device,
          [=](Alarm &alarm) { return std::make_unique<CudaStreams>(host, stream, alarm); },
          [=](Mailbox &mailbox) { return makeNcclTransport(host, stream, mailbox); }};
}

} // namespace schedc

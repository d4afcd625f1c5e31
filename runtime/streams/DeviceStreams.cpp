// Streams and events through c10's own interface, which needs no accelerator's headers.

#include "runtime/streams/Streams.h"

#include "llvm/Support/SaveAndRestore.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <deque>

namespace schedc {
namespace {

/// Nothing here blocks the host but `drain`, and that polls, so that the alarm can end it.
class DeviceStreams final : public Streams {
public:
  // The priority keeps a transfer from queueing behind compute.
  DeviceStreams(c10::Device device, Alarm &alarm)
      : device(device), backend(device.type()),
        communication(backend.getStreamFromGlobalPool(device, /*isHighPriority=*/true)),
        alarm(alarm) {}

  void record(Stream stream, int event) override { numbered(event).record(streamOf(stream)); }
  void wait(Stream stream, int event) override { numbered(event).block(streamOf(stream)); }
  void fence() override { order(Stream::Compute, Stream::Communication); }

  void join() override {
    order(Stream::Communication, Stream::Compute);
    finishReads();
  }

  void communicate(Job job) override {
    try {
      const llvm::SaveAndRestore remembered(computeDuringJob,
                                            std::optional(streamOf(Stream::Compute)));
      const c10::StreamGuard guard(communication);
      job();
    } catch (...) {
      alarm.raise({Alarm::Origin::Link, describeCurrentException()});
      throw;
    }
    // Recording can block on a full launch queue, and then the watchdog must still get the lock.
    c10::Event end = takeSpareEvent();
    end.record(communication);
    const std::lock_guard lock(mutex);
    jobEnds.push_back(std::move(end));
  }

  uint64_t finished() override {
    const std::lock_guard lock(mutex);
    for (; !jobEnds.empty() && isReached(jobEnds.front()); ++finishedJobs) {
      spareEvents.push_back(std::move(jobEnds.front()));
      jobEnds.pop_front();
    }
    return finishedJobs;
  }

  void drain() override {
    order(Stream::Communication, Stream::Compute);
    if (copyStream)
      order(*copyStream, streamOf(Stream::Compute));
    c10::Event last = makeTimedEvent();
    last.record(streamOf(Stream::Compute));
    for (Backoff backoff; !isReached(last); backoff.pause())
      alarm.checkWhileWaiting();
    alarm.check(); // Aborted kernels end too, but leave nothing of use.
    resolveStamps();
    finishReads();
  }

  /// The caller is about to free buffers that aborted kernels may still write.
  void quiesce() override {
    stamps.clear();
    reads.clear();
    try {
      order(Stream::Communication, Stream::Compute);
    } catch (const std::exception &) {
      return; // A device that has failed runs no more kernels.
    }
  }

  at::Tensor allocate(int64_t bytes) override {
    // The allocator recycles a block in the order of the stream that it was allocated on.
    const c10::StreamGuard guard(streamOf(Stream::Compute));
    at::Tensor memory = at::empty({bytes}, at::TensorOptions(device).dtype(at::kByte));
    fence(); // It may be a recycled block that queued compute still uses.
    return memory;
  }

  void freeAfter(int event, at::Tensor) override { wait(Stream::Compute, event); }
  bool isHostMemory() const override { return false; }

  void readLater(const at::Tensor &tensor,
                 std::function<void(const at::Tensor &)> reader) override {
    reads.push_back({tensor.to(at::TensorOptions(at::kCPU), /*non_blocking=*/true),
                     c10::Event(device.type()), std::move(reader)});
    reads.back().arrival.record(streamOf(Stream::Compute));
  }

  at::Tensor allocateOnHost(int64_t bytes) override {
    return at::detail::empty_generic({bytes},
                                     at::globalContext().getPinnedMemoryAllocator(device.type()),
                                     c10::DispatchKeySet(c10::DispatchKey::CPU), at::kByte, {});
  }

  std::function<void()> startCopies(llvm::function_ref<void()> copies, CopyTime *time) override {
    if (!copyStream)
      copyStream = backend.getStreamFromGlobalPool(device, /*isHighPriority=*/false);
    order(streamOf(Stream::Compute), *copyStream);
    if (time)
      stamp(*copyStream, &time->start);
    {
      const c10::StreamGuard guard(*copyStream);
      copies();
    }
    if (time)
      stamp(*copyStream, &time->end);
    const auto end = std::make_shared<c10::Event>(device.type());
    end->record(*copyStream);
    return [this, end] { end->block(streamOf(Stream::Compute)); };
  }

  void stamp(Stream stream, double *seconds) override { stamp(streamOf(stream), seconds); }

private:
  struct Read {
    at::Tensor copy;
    c10::Event arrival;
    std::function<void(const at::Tensor &)> reader;
  };

  c10::Stream streamOf(Stream stream) const {
    if (stream == Stream::Communication)
      return communication;
    return computeDuringJob ? *computeDuringJob : backend.getStream(device);
  }

  void stamp(c10::Stream stream, double *seconds) {
    stamps.emplace_back(makeTimedEvent(), seconds).first.record(stream);
  }

  c10::Event makeTimedEvent() const { return {device.type(), c10::EventFlag::BACKEND_DEFAULT}; }

  c10::Event takeSpareEvent() {
    const std::lock_guard lock(mutex);
    if (spareEvents.empty())
      return {device.type()};
    c10::Event event = std::move(spareEvents.back());
    spareEvents.pop_back();
    return event;
  }

  c10::Event &numbered(int event) {
    while (event >= std::ssize(events))
      events.emplace_back(device.type());
    return events[event];
  }

  void order(Stream earlier, Stream later) { order(streamOf(earlier), streamOf(later)); }
  void order(c10::Stream earlier, c10::Stream later) {
    orderEvent.record(earlier);
    orderEvent.block(later);
  }

  /// An error raises the alarm instead of throwing, since the watchdog asks even after a failure.
  bool isReached(const c10::Event &event) {
    try {
      const c10::DeviceGuard guard(device); // The watchdog's thread starts out on device 0.
      return event.query();
    } catch (const std::exception &) {
      alarm.raise({Alarm::Origin::Link, "the device failed: " + describeCurrentException()});
      return false;
    }
  }

  void finishReads() {
    while (!reads.empty() && isReached(reads.front().arrival)) {
      alarm.check();
      const Read read = std::move(reads.front());
      reads.pop_front();
      read.reader(read.copy);
    }
  }

  /// Events tell only the time between them, so they are measured back from one that ends now.
  void resolveStamps() {
    if (stamps.empty())
      return;
    c10::Event now = makeTimedEvent();
    now.record(streamOf(Stream::Compute));
    now.synchronize(); // The stream is idle.
    const double clock = secondsSinceEpoch();
    for (const auto &[event, seconds] : std::exchange(stamps, {}))
      *seconds = clock - event.elapsedTime(now) / 1e3;
  }

  const c10::Device device;
  const c10::impl::VirtualGuardImpl backend;
  const c10::Stream communication;
  /// Taken at the first copy.
  std::optional<c10::Stream> copyStream;
  std::optional<c10::Stream> computeDuringJob;
  Alarm &alarm;
  std::vector<c10::Event> events;
  c10::Event orderEvent{device.type()};
  std::vector<std::pair<c10::Event, double *>> stamps;
  std::deque<Read> reads;

  std::mutex mutex;
  /// An event after each job that has not been seen to end.
  std::deque<c10::Event> jobEnds;
  std::vector<c10::Event> spareEvents;
  uint64_t finishedJobs = 0;
};

} // namespace

std::unique_ptr<Streams> makeDeviceStreams(c10::Device device, Alarm &alarm) {
  return std::make_unique<DeviceStreams>(device, alarm);
}

int countDevices(c10::DeviceType type) {
  if (!c10::impl::hasDeviceGuardImpl(type))
    throwUsage("cannot use {0}: this torch was built without it", c10::DeviceTypeName(type));
  const int count = static_cast<uint8_t>(c10::impl::getDeviceGuardImpl(type)->deviceCount());
  if (count == 0)
    throwUsage("cannot use {0}: no GPU was found", c10::DeviceTypeName(type));
  return count;
}

c10::Device resolveDevice(c10::Device device) {
  if (device.is_cpu())
    return c10::kCPU;
  if (const int count = countDevices(device.type()); device.index() >= count)
    throwUsage("cannot use {0}: this machine has {1}", device.str(), counted(count, "GPU"));
  return device.has_index() ? device : c10::impl::getDeviceGuardImpl(device.type())->getDevice();
}

} // namespace schedc

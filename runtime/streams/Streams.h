// The compute stream, the streams for communication and copies beside it, and the events that join
// them.
#pragma once

#include "compiler/Program.h"
#include "runtime/streams/Alarm.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <ATen/core/Tensor.h>

namespace schedc {

/// Work for the communication stream, which makes transport calls.
using Job = std::function<void()>;

/// When some copies ran, as `Streams::stamp` gives it.
struct CopyTime {
  double start = 0;
  double end = 0;
};

/// Stages run on the compute stream simply by being called. Only the host calls these functions,
/// except where one says otherwise. Autograd's thread counts as the host while that waits for it.
class Streams {
public:
  virtual ~Streams() = default;

  /// Events are numbered from 0. A wait holds back what follows it on `stream` until the event's
  /// latest record so far has been reached.
  virtual void record(Stream stream, int event) = 0;
  virtual void wait(Stream stream, int event) = 0;
  /// Holds back the communication stream until all compute so far has ended.
  virtual void fence() = 0;
  /// Holds back the compute stream until all jobs so far have ended. No job runs on the host after
  /// it, so a job may refer to its caller's variables. The host does not wait for a device.
  virtual void join() = 0;

  /// Appends `job` to the communication stream. It may run at once or later on another thread; if
  /// it throws, the alarm is raised.
  virtual void communicate(Job job) = 0;
  /// How many jobs have ended on the communication stream. Safe from any thread.
  virtual uint64_t finished() = 0;
  /// Blocks the host until all streams are idle, and throws if the alarm is raised first.
  virtual void drain() = 0;
  /// `join` for use after a failure, which does not throw.
  virtual void quiesce() = 0;

  /// For a job: bytes that it may write, and that belong to the compute stream afterwards.
  virtual at::Tensor allocate(int64_t bytes) = 0;
  /// For a job: frees `memory`, which earlier jobs use until `event`.
  virtual void freeAfter(int event, at::Tensor memory) = 0;
  /// Whether the host may read and write tensors wherever the compute stream may.
  virtual bool isHostMemory() const = 0;
  /// Calls `reader` with a copy of `tensor` on the CPU, once that takes no waiting: at once, or
  /// within a later `join` or `drain`.
  virtual void readLater(const at::Tensor &tensor,
                         std::function<void(const at::Tensor &)> reader) = 0;

  /// Bytes on the host that the device can copy to and from beside its compute: pinned, on a GPU.
  virtual at::Tensor allocateOnHost(int64_t bytes) = 0;
  /// Calls `copies` with the copy stream as the current one, after all compute so far. The result
  /// holds back the compute stream until they have ended. `time` may be null.
  virtual std::function<void()> startCopies(llvm::function_ref<void()> copies, CopyTime *time) = 0;

  /// Notes when `stream` gets here, in `*seconds` since the system clock's epoch. The value is
  /// there after `drain`. A job stamps the communication stream, and the host the other.
  virtual void stamp(Stream stream, double *seconds) = 0;
};

inline double secondsSinceEpoch() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// For the CPU. The compute stream is the calling thread, and the other is a second thread.
std::unique_ptr<Streams> makeHostStreams(Alarm &alarm);

/// For any accelerator that LibTorch has streams and events for. The compute stream is the current
/// one, and while a job runs the communication stream is current. `device` must have an index.
std::unique_ptr<Streams> makeDeviceStreams(c10::Device device, Alarm &alarm);

/// How many devices of this type there are. Throws, in one line, if there is none.
int countDevices(c10::DeviceType type);

/// `device` with an index, unless it is the CPU: the current one if it has none. Throws, in one
/// line, if there is no such device.
c10::Device resolveDevice(c10::Device device);

} // namespace schedc

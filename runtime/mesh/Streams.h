// A rank's compute stream and communication stream, and the events that join them.
#pragma once

#include "compiler/Program.h"
#include "runtime/mesh/Group.h"

namespace schedc {

/// Stages run on the compute stream simply by being called. Only the host thread calls these
/// functions, except where one says otherwise.
class Streams {
public:
  virtual ~Streams() = default;

  /// Events are numbered from 0. A wait holds back what follows it on `stream` until the event's
  /// latest record so far has been reached.
  virtual void record(Stream stream, int event) = 0;
  virtual void wait(Stream stream, int event) = 0;
  /// Holds back the communication stream until all compute so far has ended.
  virtual void fence() = 0;

  /// Appends `job`, which makes transport calls, to the communication stream. It may run at once or
  /// later on another thread; if it throws, the alarm is raised or the exception comes out here.
  virtual void communicate(std::function<void()> job) = 0;
  /// Appends a job that only waits for something under way, by calling `hasEnded` until it says
  /// yes. No other rank needs it to run, so it may lie until this one does, and run on the host.
  virtual void communicateLazily(std::function<bool()> hasEnded) {
    communicate([hasEnded = std::move(hasEnded)] {
      while (!hasEnded()) {
      }
    });
  }
  /// How many jobs have ended on the communication stream. Safe from any thread.
  virtual uint64_t finished() = 0;
  /// Blocks until all jobs have ended, and throws if the alarm is raised first.
  virtual void drain() = 0;
  /// After a failure: blocks until no job will touch its caller's state again.
  virtual void quiesce() {}

  /// Bytes that both streams may use from now on. A job may call this too.
  virtual at::Tensor allocate(int64_t bytes) = 0;
  /// Whether the host may read and write those bytes wherever the compute stream may.
  virtual bool isHostMemory() const { return false; }
  /// On the compute stream.
  virtual void copy(void *to, const void *from, size_t bytes) = 0;

  /// Notes when `stream` gets here, in `*seconds` since the system clock's epoch. The value is
  /// there after `drain`. A job stamps the communication stream, and the host the other.
  virtual void stamp(Stream stream, double *seconds) = 0;
};

inline double secondsSinceEpoch() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// What a kind of device offers.
struct Backend {
  c10::Device device;
  std::function<std::unique_ptr<Streams>(Alarm &)> makeStreams;
  /// Makes the device's own transport, for streams from `makeStreams`. Empty for the CPU.
  TransportMaker makeTransport = {};
};

/// The compute stream is the calling thread, and the communication stream is a second one.
Backend hostBackend();

/// Throws, in one line, if there is no such device.
Backend backendFor(c10::Device device);

} // namespace schedc

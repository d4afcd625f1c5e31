#include "runtime/transport/NcclTransport.h"

#include "runtime/streams/Worker.h"

#include <ATen/ops/empty.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <nccl.h>

namespace schedc {
namespace {

ncclDataType_t typeOf(const at::Tensor &values) {
  switch (values.scalar_type()) {
  case at::kDouble:
    return ncclFloat64;
  case at::kFloat:
    return ncclFloat32;
  case at::kHalf:
    return ncclFloat16;
  case at::kBFloat16:
    return ncclBfloat16;
  default:
    throwUsage("NCCL cannot sum values of type {0}", c10::toString(values.scalar_type()));
  }
}

void checkNccl(ncclResult_t status, const char *call) {
  if (status != ncclSuccess && status != ncclInProgress)
    throwRuntime("{0} failed: {1}. {2}", call, ncclGetErrorString(status),
                 ncclGetLastError(nullptr));
}

/// The communicator is non-blocking: no thread stays inside NCCL, which is what makes it safe for
/// the watchdog to abort.
class NcclTransport final : public Transport {
public:
  NcclTransport(const NcclOptions &options, Alarm &alarm)
      : options(options), alarm(alarm),
        greetings(at::empty({2 * greetingBytes}, at::device(options.device).dtype(at::kByte))) {}

  ~NcclTransport() override {
    try {
      call("ncclCommFinalize", [&] { return ncclCommFinalize(communicator); });
      ncclCommDestroy(communicator);
    } catch (const std::exception &) {
      abort();
    }
  }

  void join(const std::string &idBytes, int self, int size) {
    // Before 2.24, a lone send on a non-blocking communicator reports success too early.
    constexpr int oldestVersion = 22400;
    int version = 0;
    checkNccl(ncclGetVersion(&version), "ncclGetVersion");
    if (version < oldestVersion)
      throwUsage("schedc needs NCCL 2.24 or later, but version code {0} is loaded", version);
    ncclUniqueId id;
    idBytes.copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (options.maxCtas > 0)
      config.maxCTAs = options.maxCtas;
    checkNccl(ncclCommInitRankConfig(&communicator, size, id, self, &config),
              "ncclCommInitRankConfig");
    settle("ncclCommInitRankConfig");
  }

  /// Both ends group alike, since both directions can share one handshake.
  void connect(int peer) override {
    auto *bytes = static_cast<char *>(greetings.data_ptr());
    call("connecting", [&] {
      checkNccl(ncclGroupStart(), "ncclGroupStart");
      const ncclResult_t sent =
          ncclSend(bytes, greetingBytes, ncclUint8, peer, communicator, options.currentStream());
      const ncclResult_t received = ncclRecv(bytes + greetingBytes, greetingBytes, ncclUint8, peer,
                                             communicator, options.currentStream());
      const ncclResult_t ended = ncclGroupEnd();
      checkNccl(sent, "ncclSend");
      checkNccl(received, "ncclRecv");
      return ended;
    });
  }

  void send(const at::Tensor &bytes, int peer) override {
    call("ncclSend", [&] {
      return ncclSend(bytes.const_data_ptr(), bytes.nbytes(), ncclUint8, peer, communicator,
                      options.currentStream());
    });
  }

  void receive(const at::Tensor &bytes, int peer) override {
    call("ncclRecv", [&] {
      return ncclRecv(bytes.data_ptr(), bytes.nbytes(), ncclUint8, peer, communicator,
                      options.currentStream());
    });
  }

  Job allReduce(const at::Tensor &values) override {
    return jobFor("ncclAllReduce", [this, values] {
      return ncclAllReduce(values.const_data_ptr(), values.data_ptr(), values.numel(),
                           typeOf(values), ncclSum, communicator, options.currentStream());
    });
  }

  Job allGather(const at::Tensor &whole, const at::Tensor &part) override {
    return jobFor("ncclAllGather", [this, whole, part] {
      return ncclAllGather(part.const_data_ptr(), whole.data_ptr(), part.nbytes(), ncclUint8,
                           communicator, options.currentStream());
    });
  }

  Job reduceScatter(const at::Tensor &part, const at::Tensor &whole) override {
    return jobFor("ncclReduceScatter", [this, part, whole] {
      return ncclReduceScatter(whole.const_data_ptr(), part.data_ptr(), part.numel(), typeOf(part),
                               ncclSum, communicator, options.currentStream());
    });
  }

  void poll() override {
    if (const std::unique_lock lock(mutex, std::try_to_lock); lock && communicator)
      checkNccl(state(), "NCCL");
  }

  /// Aborting can itself hang, so it is left to a thread that may be left behind.
  void abort() override {
    const std::lock_guard lock(mutex);
    if (ncclComm_t doomed = std::exchange(communicator, nullptr))
      abortThread.emplace(abortGrace).post([doomed, device = options.device] {
        // No guard, whose destructor would throw if the process had begun to exit.
        c10::impl::getDeviceGuardImpl(device.type())->setDevice(device);
        ncclCommAbort(doomed);
      });
  }

private:
  static constexpr int64_t greetingBytes = 16;

  ncclResult_t state() const {
    ncclResult_t result = ncclSuccess;
    checkNccl(ncclCommGetAsyncError(communicator, &result), "ncclCommGetAsyncError");
    return result;
  }

  template <typename Call> ncclResult_t locked(const char *name, const Call &body) {
    const std::lock_guard lock(mutex);
    if (!communicator)
      throwRuntime("the NCCL communicator was aborted");
    const ncclResult_t status = body();
    checkNccl(status, name);
    return status;
  }

  template <typename Call> void call(const char *name, const Call &body) {
    if (locked(name, body) == ncclInProgress)
      settle(name);
  }

  template <typename Call> Job jobFor(const char *name, const Call &body) {
    return [this, name, body] { call(name, body); };
  }

  /// Until this returns, the call's kernel may not be on the stream, so no event may be recorded.
  void settle(const char *name) {
    const Instant start = std::chrono::steady_clock::now();
    for (Backoff backoff; locked(name, [&] { return state(); }) == ncclInProgress;) {
      alarm.checkWaitSince(start);
      if (backoff.waited() < glance)
        std::this_thread::yield();
      else
        backoff.pause();
    }
  }

  const NcclOptions options;
  Alarm &alarm;
  const at::Tensor greetings;
  std::mutex mutex;
  ncclComm_t communicator = nullptr;
  std::optional<Worker> abortThread;
};

} // namespace

std::string makeNcclId() {
  ncclUniqueId id;
  checkNccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
  return {id.internal, sizeof id.internal};
}

std::unique_ptr<Transport> makeNcclTransport(const std::string &id, int self, int size,
                                             const NcclOptions &options, Alarm &alarm) {
  auto transport = std::make_unique<NcclTransport>(options, alarm);
  try {
    transport->join(id, self, size);
  } catch (...) {
    transport->abort();
    throw;
  }
  return transport;
}

} // namespace schedc

#include "runtime/cuda/CudaBackend.h"

#include <cstring>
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

ncclUniqueId shareId(Mailbox &mailbox) {
  ncclUniqueId id;
  if (mailbox.self != 0) {
    mailbox.receive(0, Mailbox::Topic::Setup).copy(id.internal, sizeof id.internal);
    return id;
  }
  checkNccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
  for (int member = 1; member < mailbox.size; ++member)
    mailbox.send(member, Mailbox::Topic::Setup, std::string(id.internal, sizeof id.internal));
  return id;
}

/// The communicator is non-blocking: no thread stays inside NCCL, which is what makes it safe for
/// the watchdog to abort.
class NcclTransport final : public Transport {
public:
  NcclTransport(const CudaHost &host, StreamHandle stream, Alarm &alarm)
      : stream(std::move(stream)), alarm(alarm), ordinal(host.ordinal),
        greetings(host.allocate(2 * greetingBytes)) {}

  ~NcclTransport() override {
    try {
      call("ncclCommFinalize", [&] { return ncclCommFinalize(communicator); });
      ncclCommDestroy(communicator);
    } catch (const std::exception &) {
      abort();
    }
  }

  void join(Mailbox &mailbox) {
    constexpr int firstNonBlocking = 21400;
    int version = 0;
    checkNccl(ncclGetVersion(&version), "ncclGetVersion");
    if (version < firstNonBlocking)
      throwUsage("schedc needs NCCL 2.14 or later, but version code {0} is loaded", version);
    const ncclUniqueId id = shareId(mailbox);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    checkNccl(ncclCommInitRankConfig(&communicator, mailbox.size, id, mailbox.self, &config),
              "ncclCommInitRankConfig");
    settle("ncclCommInitRankConfig");
  }

  /// Both ends group alike, since both directions can share one handshake.
  void connect(int peer) override {
    auto *bytes = static_cast<char *>(greetings.data_ptr());
    call("connecting", [&] {
      checkNccl(ncclGroupStart(), "ncclGroupStart");
      const ncclResult_t sent =
          ncclSend(bytes, greetingBytes, ncclUint8, peer, communicator, stream.get());
      const ncclResult_t received = ncclRecv(bytes + greetingBytes, greetingBytes, ncclUint8, peer,
                                             communicator, stream.get());
      const ncclResult_t ended = ncclGroupEnd();
      checkNccl(sent, "ncclSend");
      checkNccl(received, "ncclRecv");
      return ended;
    });
  }

  void send(const at::Tensor &bytes, int peer) override {
    call("ncclSend", [&] {
      return ncclSend(bytes.const_data_ptr(), bytes.nbytes(), ncclUint8, peer, communicator,
                      stream.get());
    });
  }

  void receive(const at::Tensor &bytes, int peer) override {
    call("ncclRecv", [&] {
      return ncclRecv(bytes.data_ptr(), bytes.nbytes(), ncclUint8, peer, communicator,
                      stream.get());
    });
  }

  void allReduce(const at::Tensor &values) override {
    call("ncclAllReduce", [&] {
      return ncclAllReduce(values.const_data_ptr(), values.data_ptr(), values.numel(),
                           typeOf(values), ncclSum, communicator, stream.get());
    });
  }

  void allGather(const at::Tensor &whole, const at::Tensor &part) override {
    call("ncclAllGather", [&] {
      return ncclAllGather(part.const_data_ptr(), whole.data_ptr(), part.nbytes(), ncclUint8,
                           communicator, stream.get());
    });
  }

  void reduceScatter(const at::Tensor &part, const at::Tensor &whole) override {
    call("ncclReduceScatter", [&] {
      return ncclReduceScatter(whole.const_data_ptr(), part.data_ptr(), part.numel(), typeOf(part),
                               ncclSum, communicator, stream.get());
    });
  }

  void poll() override {
    if (const std::unique_lock lock(mutex, std::try_to_lock); lock && communicator)
      checkNccl(state(), "NCCL");
  }

  /// Aborting can itself hang, so it is left to a thread that nobody waits for.
  void abort() override {
    const std::lock_guard lock(mutex);
    if (ncclComm_t doomed = std::exchange(communicator, nullptr))
      undertaker.emplace().post([doomed, device = ordinal] {
        cudaSetDevice(device);
        ncclCommAbort(doomed);
      });
  }

private:
  static constexpr size_t greetingBytes = 16;

  ncclResult_t state() const {
    ncclResult_t result = ncclSuccess;
    checkNccl(ncclCommGetAsyncError(communicator, &result), "ncclCommGetAsyncError");
    return result;
  }

  template <typename Call> ncclResult_t locked(const char *name, Call body) {
    const std::lock_guard lock(mutex);
    if (!communicator)
      throwRuntime("the NCCL communicator was aborted");
    const ncclResult_t status = body();
    checkNccl(status, name);
    return status;
  }

  template <typename Call> void call(const char *name, Call body) {
    if (locked(name, body) == ncclInProgress)
      settle(name);
  }

  /// Until this returns, the call's kernel may not be on the stream, so no event may be recorded.
  void settle(const char *name) {
    for (Backoff backoff; locked(name, [&] { return state(); }) == ncclInProgress;) {
      alarm.check();
      if (backoff.waited() > alarm.timeout)
        throwRuntime("{0} {1}", name, timeoutMessage(alarm.timeout));
      if (backoff.waited() < glance)
        std::this_thread::yield();
      else
        backoff.pause();
    }
  }

  const StreamHandle stream;
  Alarm &alarm;
  const int ordinal;
  const at::Tensor greetings;
  std::mutex mutex;
  ncclComm_t communicator = nullptr;
  std::optional<Worker> undertaker;
};

} // namespace

std::unique_ptr<Transport> makeNcclTransport(const CudaHost &host, StreamHandle communication,
                                             Mailbox &mailbox) {
  auto transport = std::make_unique<NcclTransport>(host, std::move(communication), mailbox.alarm);
  try {
    transport->join(mailbox);
  } catch (...) {
    transport->abort();
    throw;
  }
  return transport;
}

} // namespace schedc

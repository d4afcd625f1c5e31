#include "runtime/transport/ProcessGroupTransport.h"

#include "runtime/streams/Worker.h"

#include <ATen/ops/zeros.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace schedc {
namespace {

// These two were renamed after torch 2.11.
template <typename Group> auto startAllGather(Group &group, at::Tensor &whole, at::Tensor &part) {
  if constexpr (requires { group.all_gather_single(whole, part); })
    return group.all_gather_single(whole, part);
  else
    return group._allgather_base(whole, part);
}

template <typename Group>
auto startReduceScatter(Group &group, at::Tensor &part, at::Tensor &whole) {
  if constexpr (requires { group.reduce_scatter_single(part, whole); })
    return group.reduce_scatter_single(part, whole);
  else
    return group._reduce_scatter_base(part, whole);
}

/// Null for a group that does its work without one.
c10::intrusive_ptr<c10d::Backend> backendOf(c10d::ProcessGroup &group, c10::DeviceType type) {
  const bool hasOne = std::ranges::count(group.getDeviceTypes(), type, &c10::Device::type) > 0;
  return hasOne ? group.getBackend(type) : nullptr;
}

using OptionsPointer = c10::intrusive_ptr<c10d::Backend::Options>;

OptionsPointer optionsOf(c10d::ProcessGroup &group, c10::DeviceType type) {
  try {
    const c10::intrusive_ptr<c10d::Backend> backend = backendOf(group, type);
    return backend ? backend->getBackendOptions() : nullptr;
  } catch (const c10::Error &) {
    return nullptr; // Not every back end has them.
  }
}

Seconds timeoutIn(const OptionsPointer &options) {
  return options && options->timeout.count() > 0 ? options->timeout : Seconds::max();
}

using Work = c10::intrusive_ptr<c10d::Work>;

/// On a device, waiting for a Work only makes the current stream wait. The group's streams, one for
/// each pair, are thereby chained through ours, and run in the proved order.
class ProcessGroupTransport final : public Transport {
public:
  ProcessGroupTransport(c10::intrusive_ptr<c10d::ProcessGroup> processGroup, c10::Device device,
                        c10d::ProcessGroup &original)
      : group(std::move(processGroup)), device(device), backend(backendOf(*group, device.type())),
        options(optionsOf(*group, device.type())),
        originalOptions(optionsOf(original, device.type())),
        isGloo(backend && backend->getBackendName() == "gloo"), greeting(at::zeros({1}, device)) {}

  /// NCCL's group makes a pair's communicator at its first use, and blocks the host to do so.
  void connect(int peer) override {
    if (device.is_cpu())
      return;
    if (isGloo)
      throwUsage("Gloo cannot send tensors that are on {0}: use an NCCL group", device.str());
    if (group->getRank() < peer)
      send(greeting, peer);
    receive(greeting, peer);
    if (group->getRank() > peer)
      send(greeting, peer);
  }

  // These go straight to Gloo, since the dispatcher costs a fifth of a small transfer.
  void send(const at::Tensor &bytes, int peer) override {
    std::vector tensors = {bytes};
    // If Gloo's socket thread is waiting for this core, let it go first: once we hold the
    // connection's lock, it would spin through the whole of any time slice that it got.
    if (isGloo)
      std::this_thread::yield();
    finishTransfer(isGloo ? backend->send(tensors, peer, tag) : group->send(tensors, peer, tag));
  }

  void receive(const at::Tensor &bytes, int peer) override {
    std::vector tensors = {bytes};
    finishTransfer(isGloo ? backend->recv(tensors, peer, tag) : group->recv(tensors, peer, tag));
  }

  Job allReduce(const at::Tensor &values) override {
    return collective(
        [this, tensors = std::vector{values}]() mutable { return group->allreduce(tensors); });
  }

  Job allGather(const at::Tensor &whole, const at::Tensor &part) override {
    return collective([this, tensors = std::array{whole, part}]() mutable {
      return startAllGather(*group, tensors[0], tensors[1]);
    });
  }

  Job reduceScatter(const at::Tensor &part, const at::Tensor &whole) override {
    if (device.is_cpu()) // Gloo's own cannot be polled, and does just this.
      return [this, part, whole, sum = allReduce(whole)] {
        sum();
        part.copy_(whole.view({group->getSize(), -1})[group->getRank()]);
      };
    return collective([this, tensors = std::array{part, whole}]() mutable {
      return startReduceScatter(*group, tensors[0], tensors[1]);
    });
  }

  Seconds timeout() const override {
    return std::min(timeoutIn(options), timeoutIn(originalOptions));
  }

  void abort() override {
    const std::lock_guard lock(mutex);
    isAborted = true;
    if (pending)
      pending->abort();
    // Nothing less stops a kernel that waits for a peer. The call can block for the group's whole
    // timeout and then throw, so it gets a thread that may be left behind. That thread first gives
    // the peers time to act on our news: their groups end the process when a connection breaks.
    if (!device.is_cpu() && !abortThread)
      abortThread.emplace(abortGrace).post([doomed = group] {
        std::this_thread::sleep_for(2 * stallThreshold);
        doomed->abort();
      });
  }

private:
  /// Keeps our messages apart from the trainer's own, where the back end has tags.
  static constexpr int tag = 0x5C4ED;

  void checkNotAborted() const {
    if (isAborted)
      throwRuntime("the transfer was aborted");
  }

  void setPending(Work work) {
    const std::lock_guard lock(mutex);
    checkNotAborted();
    pending = std::move(work);
  }

  void finishTransfer(const Work &work) {
    setPending(isGloo ? work : nullptr); // Only Gloo's wait can be aborted by itself.
    work->wait();
    setPending({});
  }

  /// On a device the job starts it, so that it follows the communication stream. On the CPU jobs
  /// run on another thread, so it starts here. Gloo's cannot be aborted, but can be polled.
  Job collective(const std::function<Work()> &start) {
    if (!device.is_cpu())
      return [start] { start()->wait(); };
    return [this, work = start()] {
      for (Backoff backoff; !work->isCompleted(); backoff.pause())
        checkNotAborted();
      work->wait();
    };
  }

  const c10::intrusive_ptr<c10d::ProcessGroup> group;
  const c10::Device device;
  const c10::intrusive_ptr<c10d::Backend> backend;
  const OptionsPointer options;
  const OptionsPointer originalOptions;
  const bool isGloo;
  const at::Tensor greeting;

  std::mutex mutex;
  Work pending;
  std::atomic<bool> isAborted = false;
  std::optional<Worker> abortThread;
};

} // namespace

std::unique_ptr<Transport> makeProcessGroupTransport(c10::intrusive_ptr<c10d::ProcessGroup> group,
                                                     c10::Device device,
                                                     c10d::ProcessGroup &original) {
  return std::make_unique<ProcessGroupTransport>(std::move(group), device, original);
}

} // namespace schedc

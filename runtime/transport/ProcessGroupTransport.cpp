#include "runtime/transport/ProcessGroupTransport.h"

#include "runtime/Errors.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

// LibTorch ships this header without Gloo's own. It holds Gloo's types by pointer only, so the
// distribution's headers serve whatever Gloo is inside LibTorch.
#define USE_C10D_GLOO
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <filesystem>
#include <fstream>
#include <sched.h>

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

/// Gloo's socket thread spins while another thread holds a connection's lock. With no core to spare
/// it preempts that very holder, and a transfer then takes a whole time slice. As a batch thread it
/// keeps its share of the processor, but waits its turn when it wakes.
void stopGlooPreempting() {
  std::error_code ignored;
  for (const auto &task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    const pid_t thread = std::stoi(task.path().filename());
    if (const sched_param plain{};
        name == "gloo_tcp_loop" && sched_getscheduler(thread) == SCHED_OTHER)
      sched_setscheduler(thread, SCHED_BATCH, &plain);
  }
}

/// Null if something else carries the group's tensors on the CPU.
c10::intrusive_ptr<c10d::Backend> glooIn(c10d::ProcessGroup &group) {
  if (std::ranges::count(group.getDeviceTypes(), c10::kCPU, &c10::Device::type) == 0)
    return nullptr;
  c10::intrusive_ptr<c10d::Backend> backend = group.getBackend(c10::kCPU);
  return backend->getBackendName() == "gloo" ? backend : nullptr;
}

class ProcessGroupTransport final : public Transport {
public:
  ProcessGroupTransport(c10::intrusive_ptr<c10d::ProcessGroup> group, c10::Device device)
      : group(std::move(group)), gloo(device.is_cpu() ? glooIn(*this->group) : nullptr),
        greeting(device.is_cpu() ? at::Tensor() : at::empty({1}, device)) {}

  /// NCCL's group makes a pair's communicator at its first use, and blocks the host to do so.
  void connect(int peer) override {
    if (!isOnDevice())
      return stopGlooPreempting();
    if (group->getRank() < peer)
      send(greeting, peer);
    receive(greeting, peer);
    if (group->getRank() > peer)
      send(greeting, peer);
  }

  void send(const at::Tensor &bytes, int peer) override { finish(beginSend(bytes, peer)); }
  void receive(const at::Tensor &bytes, int peer) override { finish(beginReceive(bytes, peer)); }

  bool runsUnattended() const override { return gloo != nullptr; }

  Ending beginSend(const at::Tensor &bytes, int peer) override {
    // If the socket thread is waiting for this core, let it go first: once we hold the connection's
    // lock, it would spin through the whole of any time slice that it got.
    if (gloo)
      sched_yield();
    return begin(bytes,
                 [&](auto &carrier, auto &tensors) { return carrier.send(tensors, peer, tag); });
  }

  Ending beginReceive(const at::Tensor &bytes, int peer) override {
    return begin(bytes,
                 [&](auto &carrier, auto &tensors) { return carrier.recv(tensors, peer, tag); });
  }

  void allReduce(const at::Tensor &values) override {
    std::vector tensors = {values};
    finishCollective(group->allreduce(tensors));
  }

  void allGather(const at::Tensor &whole, const at::Tensor &part) override {
    std::array tensors = {whole, part};
    finishCollective(startAllGather(*group, tensors[0], tensors[1]));
  }

  void reduceScatter(const at::Tensor &part, const at::Tensor &whole) override {
    if (whole.is_cpu()) { // Gloo's own cannot be polled, and does just this.
      allReduce(whole);
      part.copy_(whole.view({group->getSize(), -1})[group->getRank()]);
      return;
    }
    std::array tensors = {part, whole};
    finishCollective(startReduceScatter(*group, tensors[0], tensors[1]));
  }

  /// To Gloo, aborting a transfer means ending one wait for it. The transfer itself goes on.
  void poll() override {
    const std::lock_guard lock(mutex);
    if (pending)
      pending->abort();
  }

  void abort() override {
    const std::lock_guard lock(mutex);
    isAborted = true;
    if (pending)
      pending->abort();
    if (isOnDevice())
      group->abort(); // Nothing less stops a kernel that waits for a peer.
  }

private:
  /// Keeps our messages apart from the trainer's own, where the back end has tags.
  static constexpr int tag = 0x5C4ED;

  bool isOnDevice() const { return greeting.defined(); }

  void setPending(c10::intrusive_ptr<c10d::Work> work) {
    const std::lock_guard lock(mutex);
    pending = std::move(work);
    if (isAborted)
      throwRuntime("the transfer was aborted");
  }

  /// Goes straight to Gloo, since the dispatcher costs a fifth of a small transfer.
  template <typename Start> Ending begin(const at::Tensor &bytes, Start start) {
    try {
      std::vector tensors = {bytes};
      const std::lock_guard lock(beginning);
      return endingOf(gloo ? start(*gloo, tensors) : start(*group, tensors));
    } catch (...) {
      return [failure = std::current_exception()]() -> bool { std::rethrow_exception(failure); };
    }
  }

  /// On a device, waiting only makes the current stream wait.
  Ending endingOf(c10::intrusive_ptr<c10d::Work> work) {
    return [this, work = std::move(work)] {
      setPending(gloo ? work : nullptr);
      const bool hasEnded = work->wait() || !gloo;
      setPending({});
      return hasEnded;
    };
  }

  static void finish(const Ending &ending) {
    while (!ending()) {
    }
  }

  /// Gloo's collectives cannot be aborted, but can be polled.
  void finishCollective(const c10::intrusive_ptr<c10d::Work> &work) {
    for (Backoff backoff; !isOnDevice() && !work->isCompleted(); backoff.pause())
      if (isAborted)
        throwRuntime("the collective was aborted");
    work->wait();
  }

  const c10::intrusive_ptr<c10d::ProcessGroup> group;
  const c10::intrusive_ptr<c10d::Backend> gloo;
  const at::Tensor greeting;
  /// The host may begin a send while a job begins a receive, and a group counts both with no lock.
  std::mutex beginning;
  std::mutex mutex;
  c10::intrusive_ptr<c10d::Work> pending;
  std::atomic<bool> isAborted = false;
};

} // namespace

Membership membershipOf(const c10::intrusive_ptr<c10d::ProcessGroup> &group, c10::Device device) {
  if (!group || group->getSize() == 1)
    return {};
  if (!group->getStore())
    throwUsage("the process group has no store, which the ranks need to agree on shapes");
  // NCCL's group waits on its store with the store's lock held, so our notes need a connection of
  // their own.
  return {group->getRank(), group->getSize(),
          device.is_cpu() ? group->getStore() : group->getStore()->clone(),
          [=](Mailbox &) { return std::make_unique<ProcessGroupTransport>(group, device); }};
}

c10::intrusive_ptr<c10d::ProcessGroup> makeGlooGroup(const c10::intrusive_ptr<c10d::Store> &store,
                                                     int member, int size,
                                                     std::chrono::milliseconds timeout,
                                                     bool isLoopbackOnly) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(timeout);
  if (const llvm::StringRef interfaces = std::getenv("GLOO_SOCKET_IFNAME"); !interfaces.empty())
    options->devices = {Gloo::createDeviceForInterface(interfaces.split(',').first.str())};
  else
    options->devices = {isLoopbackOnly ? Gloo::createDeviceForHostname("127.0.0.1")
                                       : Gloo::createDefaultDevice()};

  auto group = c10::make_intrusive<c10d::ProcessGroup>(store, member, size);
  group->setBackend(c10::kCPU, c10d::ProcessGroup::GLOO,
                    c10::make_intrusive<Gloo>(store, member, size, options));
  group->setDefaultBackend(c10d::ProcessGroup::GLOO);
  return group;
}

} // namespace schedc

#include "tests/runtime/doubles/FakeProcessGroup.h"

#include "runtime/transport/ThreadTransport.h"
#include "tests/runtime/doubles/FakeDevice.h"

#include <c10/core/Event.h>

#include <deque>
#include <map>

namespace schedc::fake {

class Fabric {
public:
  /// The ranks of a pair in rising order, or `everybody`.
  using Key = std::pair<int, int>;
  static constexpr Key everybody = {-1, -1};

  Fabric(int size, const GroupOptions &options) : size(size), options(options) {}

  /// `self`'s end of a communicator, once all its members have asked for theirs.
  std::shared_ptr<Transport> connect(Key key, int self, const std::atomic<bool> &isAborted) {
    std::unique_lock lock(mutex);
    Meeting &meeting = meetings[key];
    if (meeting.ends.empty())
      meeting.ends = makeThreadTransports(size);
    ++meeting.present;
    changed.notify_all();
    changed.wait(lock,
                 [&] { return meeting.present == (key == everybody ? size : 2) || isAborted; });
    TORCH_CHECK(!isAborted, "the NCCL communicator was aborted");
    return std::move(meeting.ends[self]);
  }

  void wakeAll() {
    const std::lock_guard lock(mutex);
    changed.notify_all();
  }

  const int size;
  const GroupOptions options;

private:
  struct Meeting {
    std::vector<std::unique_ptr<Transport>> ends;
    int present = 0;
  };

  std::mutex mutex;
  std::condition_variable changed;
  std::map<Key, Meeting> meetings;
};

namespace {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using TensorList = std::vector<at::Tensor>;

struct StreamWork final : c10d::Work {
  explicit StreamWork(TensorList tensors) : tensors(std::move(tensors)) {}

  bool isCompleted() override { return end.query(); }
  bool wait(std::chrono::milliseconds timeout) override {
    end.block(currentStream());
    if (timeout != kNoTimeout)
      end.synchronize();
    return true;
  }

  const TensorList tensors;
  c10::Event end{deviceType};
};

class Backend final : public c10d::Backend {
public:
  Backend(std::shared_ptr<Fabric> shared, int self, std::shared_future<void> abortsMayEnd)
      : c10d::Backend(self, shared->size), fabric(std::move(shared)),
        abortsMayEnd(std::move(abortsMayEnd)) {
    if (fabric->options.isEager)
      communicatorFor(Fabric::everybody);
  }

  // NOLINTNEXTLINE(readability-const-return-type): the signature is c10d's.
  const std::string getBackendName() const override { return "nccl"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options; }

  WorkPointer send(TensorList &tensors, int peer, int /*tag*/) override {
    return transfer(tensors, peer, [peer](Transport &end, auto &on) { end.send(on[0], peer); });
  }

  WorkPointer recv(TensorList &tensors, int peer, int /*tag*/) override {
    return transfer(tensors, peer, [peer](Transport &end, auto &on) { end.receive(on[0], peer); });
  }

  WorkPointer allreduce(TensorList &tensors, const c10d::AllreduceOptions &) override {
    return issue(Fabric::everybody, tensors,
                 [](Transport &end, auto &on) { end.allReduce(on[0])(); });
  }

  WorkPointer _allgather_base(at::Tensor &whole, at::Tensor &part,
                              const c10d::AllgatherOptions &) override {
    return issue(Fabric::everybody, {whole, part},
                 [](Transport &end, auto &on) { end.allGather(on[0], on[1])(); });
  }

  WorkPointer _reduce_scatter_base(at::Tensor &part, at::Tensor &whole,
                                   const c10d::ReduceScatterOptions &) override {
    return issue(Fabric::everybody, {part, whole},
                 [](Transport &end, auto &on) { end.reduceScatter(on[0], on[1])(); });
  }

  void abort() override {
    {
      const std::lock_guard lock(mutex);
      *isAborted = true;
      for (const auto &[key, communicator] : communicators)
        communicator.end->abort();
    }
    fabric->wakeAll();
    if (abortsMayEnd.wait_for(std::chrono::minutes(1)) != std::future_status::ready)
      reportViolation("a rank waited for its group's abort");
    TORCH_CHECK(false, "ProcessGroup abort timed out");
  }

private:
  using Kernel = std::function<void(Transport &, const TensorList &)>;

  struct Communicator {
    std::shared_ptr<Transport> end;
    c10::Stream stream;
  };

  Communicator communicatorFor(Fabric::Key key) {
    std::unique_lock lock(mutex);
    if (!communicators.contains(key)) {
      lock.unlock();
      const Communicator made{fabric->connect(key, getRank(), *isAborted),
                              c10::impl::VirtualGuardImpl(deviceType)
                                  .getStreamFromGlobalPool(currentStream().device())};
      lock.lock();
      communicators.emplace(key, made);
    }
    TORCH_CHECK(!*isAborted, "the NCCL communicator was aborted");
    return communicators.at(key);
  }

  WorkPointer transfer(const TensorList &tensors, int peer, const Kernel &kernel) {
    const int self = getRank();
    return issue(fabric->options.isEager ? Fabric::everybody : Fabric::Key(std::minmax(self, peer)),
                 tensors, kernel);
  }

  WorkPointer issue(Fabric::Key key, const TensorList &tensors, const Kernel &kernel) {
    const Communicator communicator = communicatorFor(key);
    std::vector<Bytes> memory;
    TensorList aliases;
    for (const at::Tensor &tensor : tensors) {
      TORCH_CHECK(tensor.is_contiguous() && tensor.device() == communicator.stream.device());
      memory.push_back({tensor.const_data_ptr(), tensor.nbytes()});
      aliases.push_back(hostAliasOf(tensor));
    }
    c10::Event ready(deviceType);
    ready.record(currentStream());
    ready.block(communicator.stream);
    launch(communicator.stream, memory,
           [kernel, aliases, end = communicator.end, isAborted = isAborted,
            deadline = std::chrono::steady_clock::now() + options->timeout] {
             try {
               if (!*isAborted)
                 kernel(*end, aliases);
             } catch (const std::exception &error) {
               if (!*isAborted)
                 reportViolation(error.what());
             }
             if (std::chrono::steady_clock::now() > deadline)
               reportViolation("the group's own watchdog would have ended the process");
           });

    const auto work = c10::make_intrusive<StreamWork>(tensors);
    work->end.record(communicator.stream);
    constexpr size_t mostKept = 64;
    if (recent.size() == mostKept)
      recent.pop_front();
    return recent.emplace_back(work);
  }

  const std::shared_ptr<Fabric> fabric;
  const std::shared_future<void> abortsMayEnd;
  const c10::intrusive_ptr<Options> options =
      c10::make_intrusive<Options>("nccl", fabric->options.timeout);
  const std::shared_ptr<std::atomic<bool>> isAborted = std::make_shared<std::atomic<bool>>(false);
  std::mutex mutex;
  std::map<Fabric::Key, Communicator> communicators;
  std::deque<WorkPointer> recent;
};

} // namespace

std::shared_ptr<Fabric> makeFabric(int size, const GroupOptions &options) {
  return std::make_shared<Fabric>(size, options);
}

c10::intrusive_ptr<c10d::ProcessGroup>
makeProcessGroup(std::shared_ptr<Fabric> fabric, int self,
                 const c10::intrusive_ptr<c10d::Store> &store,
                 std::shared_future<void> abortsMayEnd) {
  auto group = c10::make_intrusive<c10d::ProcessGroup>(store, self, fabric->size);
  group->setBackend(deviceType, c10d::ProcessGroup::CUSTOM,
                    c10::make_intrusive<Backend>(std::move(fabric), self, std::move(abortsMayEnd)));
  group->setDefaultBackend(c10d::ProcessGroup::CUSTOM);
  return group;
}

} // namespace schedc::fake

#include "tests/runtime/doubles/FakeDevice.h"

#include "runtime/streams/Worker.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <map>
#include <random>
#include <set>

namespace schedc::fake {
namespace {

/// For each stream of a device, how many of its operations are known to come first.
using VectorClock = std::map<c10::StreamId, uint64_t>;

void merge(VectorClock &into, const VectorClock &other) {
  for (const auto &[stream, count] : other)
    into[stream] = std::max(into[stream], count);
}

struct Queue {
  Worker worker;
  std::shared_future<void> last;
};

struct StreamState {
  c10::StreamId id;
  std::shared_ptr<Queue> queue;
  VectorClock clock = {};
};

struct DeviceState {
  std::thread::id host = std::this_thread::get_id();
  std::mt19937 dice;
  bool hasOneQueue = false;
  /// The first is the default one, on which all memory is allocated.
  std::deque<StreamState> streams;
  VectorClock seenByHost;
  int hostWaits = 0;
  MemoryUse memory;
  std::set<std::thread::id> threadsWithWorkspace;

  StreamState &addStream() {
    const bool shares = hasOneQueue && !streams.empty();
    return streams.emplace_back(std::ssize(streams),
                                shares ? streams.front().queue : std::make_shared<Queue>());
  }
};

struct Block {
  std::vector<char> bytes;
  std::weak_ptr<DeviceState> device;
  /// For each stream and range of bytes, the stream's count at its latest use.
  std::map<std::tuple<c10::StreamId, const char *, const char *>, uint64_t> uses = {};
};

struct EventState {
  std::shared_future<void> reached;
  VectorClock clock;
  std::shared_ptr<Instant> time;
  int queries = 0;
};

/// One lock for all that the doubles share.
std::recursive_mutex everything;
std::array<std::shared_ptr<DeviceState>, deviceCount> devices;
std::map<const char *, std::shared_ptr<Block>> blocks;
std::vector<std::string> violations;

thread_local c10::DeviceIndex currentDevice = 0;
thread_local std::array<c10::StreamId, deviceCount> currentStreams{};

StreamState &stateOf(c10::Stream stream) {
  return devices.at(stream.device_index())->streams.at(stream.id());
}

std::shared_ptr<Block> blockAt(const char *byte) {
  auto after = blocks.upper_bound(byte);
  if (after == blocks.begin())
    return nullptr;
  const auto &[begin, block] = *--after;
  return byte < begin + block->bytes.size() ? block : nullptr;
}

/// Counts an operation of `stream` that uses `memory`. Returns the blocks, to keep them alive.
std::vector<std::shared_ptr<Block>> tick(c10::Stream stream, const std::vector<Bytes> &memory) {
  VectorClock &clock = stateOf(stream).clock;
  merge(clock, devices[stream.device_index()]->seenByHost);
  const uint64_t now = ++clock[stream.id()];
  std::vector<std::shared_ptr<Block>> used;
  for (const Bytes &bytes : memory) {
    const auto *begin = static_cast<const char *>(bytes.begin);
    const std::shared_ptr<Block> block = bytes.count > 0 ? blockAt(begin) : nullptr;
    if (!block)
      continue;
    for (const auto &[use, count] : block->uses)
      if (const auto &[other, from, to] = use;
          from < begin + bytes.count && begin < to && clock[other] < count)
        reportViolation("two streams use one buffer with no event between them");
    block->uses[{stream.id(), begin, begin + bytes.count}] = now;
    used.push_back(block);
  }
  return used;
}

std::shared_future<void> push(c10::Stream stream, std::function<void()> work) {
  std::mt19937 &dice = devices[stream.device_index()]->dice;
  const auto delay = std::chrono::microseconds(dice() % 16 == 0 ? dice() % 400 : 0);
  Queue &queue = *stateOf(stream).queue;
  return queue.last = queue.worker.post([delay, work = std::move(work)] {
    std::this_thread::sleep_for(delay);
    work();
  });
}

void awaitIdle(c10::Stream stream) {
  std::unique_lock lock(everything);
  const std::shared_future<void> last = stateOf(stream).queue->last;
  lock.unlock();
  if (last.valid())
    last.wait();
}

/// Like a caching allocator, it may hand a freed block to the default stream's next operator.
class Allocator final : public c10::Allocator {
public:
  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device(deviceType, currentDevice);
    if (bytes == 0)
      return {nullptr, device};
    const auto block = std::make_shared<Block>(std::vector<char>(bytes, '\xFF')); // NaNs.
    const std::lock_guard lock(everything);
    block->device = devices[currentDevice];
    if (const std::shared_ptr<DeviceState> &owner = devices[currentDevice]) {
      owner->memory.onDevice += std::ssize(block->bytes);
      owner->memory.mostOnDevice = std::max(owner->memory.mostOnDevice, owner->memory.onDevice);
    }
    char *data = block->bytes.data();
    blocks[data] = block;
    if (currentStream().id() != 0)
      reportViolation("memory was allocated on a communication stream");
    tick(currentStream(), {{data, bytes}}); // It may be a block that earlier operators still use.
    return {data, data, release, device};
  }

  void copy_data(void *to, const void *from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  static void release(void *data) {
    const std::lock_guard lock(everything);
    const std::shared_ptr<Block> block = blocks.extract(static_cast<char *>(data)).mapped();
    const std::shared_ptr<DeviceState> device = block->device.lock();
    if (!device)
      return;
    device->memory.onDevice -= std::ssize(block->bytes);
    VectorClock known = device->streams.front().clock;
    merge(known, device->seenByHost);
    for (const auto &[use, count] : block->uses)
      if (known[std::get<0>(use)] < count)
        reportViolation("a buffer was freed with no event after its use on another stream");
  }
};

class DeviceGuardImpl final : public c10::impl::DeviceGuardImplInterface {
public:
  c10::DeviceType type() const override { return deviceType; }
  c10::DeviceIndex deviceCount() const noexcept override { return fake::deviceCount; }
  c10::Device getDevice() const override { return {deviceType, currentDevice}; }
  void setDevice(c10::Device device) const override { currentDevice = device.index(); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { setDevice(device); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {deviceType, std::exchange(currentDevice, device.index())};
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, currentStreams.at(device.index()));
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return c10::Stream(c10::Stream::UNSAFE, stream.device(),
                       std::exchange(currentStreams.at(stream.device_index()), stream.id()));
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    const std::lock_guard lock(everything);
    return c10::Stream(c10::Stream::UNSAFE, device, devices.at(device.index())->addStream().id);
  }

  void destroyEvent(void *event, c10::DeviceIndex) const noexcept override {
    delete static_cast<EventState *>(event);
  }

  void record(void **event, const c10::Stream &stream, c10::DeviceIndex,
              c10::EventFlag) const override {
    const std::lock_guard lock(everything);
    if (!*event)
      *event = new EventState;
    const auto time = std::make_shared<Instant>();
    tick(stream, {});
    *static_cast<EventState *>(*event) = {
        push(stream, [time] { *time = std::chrono::steady_clock::now(); }), stateOf(stream).clock,
        time};
  }

  /// Binds to the latest record so far.
  void block(void *event, const c10::Stream &stream) const override {
    const std::lock_guard lock(everything);
    const EventState &state = *static_cast<EventState *>(event);
    merge(stateOf(stream).clock, state.clock);
    push(stream, [reached = state.reached] { reached.wait(); });
  }

  /// The device is never ready when the host first asks. To ask again, with nothing issued between,
  /// is to wait for it.
  bool queryEvent(void *event) const override {
    const std::lock_guard lock(everything);
    EventState &state = *static_cast<EventState *>(event);
    const bool isReached = state.reached.wait_for(Seconds(0)) == std::future_status::ready;
    DeviceState &device = *devices.at(currentDevice);
    if (std::this_thread::get_id() != device.host)
      return isReached;
    const auto isSeen = [&](const auto &entry) {
      return device.seenByHost[entry.first] >= entry.second;
    };
    if (std::ranges::all_of(state.clock, isSeen))
      return true;
    const Query query{&state, device.streams.front().clock[0]};
    const bool isPolling = std::exchange(lastQuery, query) == query;
    device.hostWaits += isPolling ? 1 : 0;
    if (++state.queries == 1 || !isReached)
      return false;
    merge(device.seenByHost, state.clock);
    return true;
  }

  void synchronizeEvent(void *event) const override {
    auto &state = *static_cast<EventState *>(event);
    state.reached.wait();
    const std::lock_guard lock(everything);
    ++devices.at(currentDevice)->hostWaits;
    merge(devices[currentDevice]->seenByHost, state.clock);
  }

  double elapsedTime(void *first, void *second, c10::DeviceIndex) const override {
    const auto timeOf = [](void *event) { return *static_cast<EventState *>(event)->time; };
    return 1e3 * Seconds(timeOf(second) - timeOf(first)).count();
  }

private:
  /// An event, and the default stream's count at the time.
  using Query = std::pair<const EventState *, uint64_t>;
  static inline thread_local Query lastQuery;
};

/// It counts what has been allocated in all, whether or not it has been freed.
class PinnedAllocator final : public c10::Allocator {
public:
  c10::DataPtr allocate(size_t bytes) override {
    const std::lock_guard lock(everything);
    MemoryUse &memory = devices.at(currentDevice)->memory;
    memory.pinnedBytes += static_cast<int64_t>(bytes);
    ++memory.pinnedAllocations;
    return c10::GetCPUAllocator()->allocate(bytes);
  }

  void copy_data(void *to, const void *from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::Allocator *getPinnedMemoryAllocator() const override {
    static PinnedAllocator pinned;
    return &pinned;
  }
  /// Its operators run on the CPU.
  const at::Generator &getDefaultGenerator(c10::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};

void registerDevice() {
  c10::register_privateuse1_backend("double");
  c10::impl::registerDeviceGuard(deviceType, new DeviceGuardImpl);
  c10::SetAllocator(deviceType, allocator());
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

} // namespace

Gpu::Gpu(int index, bool hasOneQueue) : device(deviceType, static_cast<c10::DeviceIndex>(index)) {
  static std::once_flag once;
  std::call_once(once, registerDevice);
  const std::lock_guard lock(everything);
  DeviceState &state = *(devices.at(index) = std::make_shared<DeviceState>());
  state.dice.seed(index);
  state.hasOneQueue = hasOneQueue;
  state.addStream();
  currentDevice = device.index();
}

Gpu::~Gpu() {
  for (const StreamState &stream : devices[device.index()]->streams)
    awaitIdle(c10::Stream(c10::Stream::UNSAFE, device, stream.id));
  std::unique_lock lock(everything);
  const std::shared_ptr<DeviceState> state = std::move(devices[device.index()]);
  lock.unlock();
}

c10::Stream currentStream() {
  return c10::Stream(c10::Stream::UNSAFE, {deviceType, currentDevice},
                     currentStreams[currentDevice]);
}

void launch(c10::Stream stream, const std::vector<Bytes> &memory, std::function<void()> kernel) {
  const std::lock_guard lock(everything);
  push(stream, [used = tick(stream, memory), kernel = std::move(kernel)] { kernel(); });
}

void runOperator(const std::vector<Bytes> &memory, const std::function<void()> &body) {
  awaitIdle(currentStream());
  {
    const std::lock_guard lock(everything);
    tick(currentStream(), memory);
  }
  body();
}

void noteSynchronization() {
  const std::lock_guard lock(everything);
  DeviceState &device = *devices.at(currentDevice);
  ++device.hostWaits;
  merge(device.seenByHost, stateOf(currentStream()).clock);
}

MemoryUse memoryUse() {
  const std::lock_guard lock(everything);
  return devices.at(currentDevice)->memory;
}

int hostWaits() {
  const std::lock_guard lock(everything);
  return devices.at(currentDevice)->hostWaits;
}

at::Tensor hostAliasOf(const at::Tensor &tensor) {
  const at::Tensor alias = at::from_blob(const_cast<void *>(tensor.const_data_ptr()),
                                         tensor.sizes(), tensor.strides(), tensor.scalar_type());
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

c10::Allocator *allocator() {
  static Allocator instance;
  return &instance;
}

void noteProduct() {
  const std::lock_guard lock(everything);
  DeviceState &state = *devices.at(currentDevice);
  if (!state.threadsWithWorkspace.insert(std::this_thread::get_id()).second)
    return;
  state.memory.onDevice += workspaceBytes;
  state.memory.mostOnDevice = std::max(state.memory.mostOnDevice, state.memory.onDevice);
}

unsigned roll(unsigned sides) {
  const std::lock_guard lock(everything);
  return devices.at(currentDevice)->dice() % sides;
}

void reportViolation(const std::string &what) {
  const std::lock_guard lock(everything);
  violations.push_back(what);
}

std::vector<std::string> takeViolations() {
  const std::lock_guard lock(everything);
  return std::exchange(violations, {});
}

} // namespace schedc::fake

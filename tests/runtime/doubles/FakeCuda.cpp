#include "tests/runtime/doubles/FakeCuda.h"

#include "runtime/mesh/Worker.h"

#include <ATen/ops/from_blob.h>

#include <cstring>
#include <map>
#include <random>

namespace fake_cuda {

/// For each stream, how many of its operations are known to come first.
using VectorClock = std::map<int, uint64_t>;

void merge(VectorClock &into, const VectorClock &other) {
  for (const auto &[stream, count] : other)
    into[stream] = std::max(into[stream], count);
}

struct Block {
  std::vector<char> bytes;
  int lastStream = -1;
  uint64_t lastUse = 0;
};

/// One lock for all that the doubles share.
std::mutex everything;
std::map<const char *, std::shared_ptr<Block>> blocks;
std::vector<std::string> violations;
std::atomic<int> streamsMade = 0;

thread_local std::mt19937 dice;
thread_local std::shared_ptr<schedc::Worker> onlyQueue;
thread_local cudaStream_t newest = nullptr;
/// What this host thread has seen to have ended.
thread_local VectorClock seenByHost;

std::shared_ptr<Block> blockAt(const void *address) {
  const std::lock_guard lock(everything);
  const auto *byte = static_cast<const char *>(address);
  auto after = blocks.upper_bound(byte);
  if (after == blocks.begin())
    return nullptr;
  const auto &[begin, block] = *--after;
  return byte < begin + block->bytes.size() ? block : nullptr;
}

} // namespace fake_cuda

using namespace fake_cuda;

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
struct CUstream_st {
  int id = streamsMade++;
  std::shared_ptr<schedc::Worker> queue =
      onlyQueue ? onlyQueue : std::make_shared<schedc::Worker>();
  VectorClock clock;

  std::shared_future<void> push(std::function<void()> work) {
    merge(clock, seenByHost);
    ++clock[id];
    const auto delay =
        std::chrono::microseconds(schedc::fake::roll(8) == 0 ? schedc::fake::roll(400) : 0);
    return queue->post([delay, work = std::move(work)] {
      std::this_thread::sleep_for(delay);
      work();
    });
  }

  /// The allocator recycles blocks, so any two uses of one must be in order.
  std::shared_future<void> pushUsing(const void *address, std::function<void()> work) {
    const std::shared_ptr<Block> block = blockAt(address);
    std::shared_future<void> done = push([block, work = std::move(work)] { work(); });
    if (block && block->lastStream != -1 && clock[block->lastStream] < block->lastUse)
      schedc::fake::reportViolation("two streams use one buffer with no event between them");
    if (block) {
      block->lastStream = id;
      block->lastUse = clock[id];
    }
    return done;
  }
};

struct CUevent_st {
  /// Of the latest record. Not valid before the first.
  std::shared_future<void> reached;
  VectorClock clock;
  std::shared_ptr<schedc::Instant> time;
};

cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char *cudaGetErrorString(cudaError_t) { return "an error of the double"; }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int) {
  if (flags != cudaStreamNonBlocking)
    schedc::fake::reportViolation("a stream would synchronise with the default stream");
  *pStream = newest = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  stream->push([] {}).wait();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  *event = new CUevent_st;
  if ((flags & cudaEventDisableTiming) == 0)
    (*event)->time = std::make_shared<schedc::Instant>();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->reached = stream->push([time = event->time] {
    if (time)
      *time = std::chrono::steady_clock::now();
  });
  event->clock = stream->clock;
  return cudaSuccess;
}

/// Binds to the latest record so far. With none it does nothing, as in CUDA.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (event->reached.valid()) {
    merge(stream->clock, event->clock);
    stream->push([reached = event->reached] { reached.wait(); });
  }
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (event->reached.valid() &&
      event->reached.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return cudaErrorNotReady;
  merge(seenByHost, event->clock);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  if (!start->time || !end->time || cudaEventQuery(start) != cudaSuccess ||
      cudaEventQuery(end) != cudaSuccess)
    return cudaErrorNotReady;
  *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return cudaSuccess;
}

/// As in CUDA, pageable memory is read at once, and written before the call returns. That wait adds
/// nothing to the clocks, since with tensors on a real GPU it would not happen.
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind,
                            cudaStream_t stream) {
  const auto *bytes = static_cast<const char *>(src);
  if (blockAt(dst))
    stream->pushUsing(dst, [dst, staged = std::vector(bytes, bytes + count)] {
      std::memcpy(dst, staged.data(), staged.size());
    });
  else
    stream->pushUsing(src, [=] { std::memcpy(dst, src, count); }).wait();
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming)

namespace schedc::fake {

Gpu::Gpu(unsigned seed, bool hasOneQueue) {
  dice.seed(seed);
  onlyQueue = hasOneQueue ? std::make_shared<Worker>() : nullptr;
  cudaStreamCreateWithPriority(&compute, cudaStreamNonBlocking, 0);
}

Gpu::~Gpu() {
  cudaStreamDestroy(compute);
  onlyQueue.reset();
}

at::Tensor allocate(int64_t bytes) {
  const auto block = std::make_shared<Block>(Block{std::vector<char>(bytes, '\xFF')});
  const auto forget = [](void *address) {
    const std::lock_guard lock(everything);
    blocks.erase(static_cast<const char *>(address));
  };
  at::Tensor memory = at::from_blob(block->bytes.data(), {bytes}, forget, at::kByte);
  const std::lock_guard lock(everything);
  blocks[block->bytes.data()] = block;
  return memory;
}

bool isDeviceMemory(const void *address) { return blockAt(address) != nullptr; }

cudaStream_t newestStream() { return newest; }

void launch(cudaStream_t stream, const void *address, std::function<void()> kernel) {
  stream->pushUsing(address, std::move(kernel));
}

unsigned roll(unsigned sides) { return dice() % sides; }

void reportViolation(const std::string &what) {
  const std::lock_guard lock(everything);
  violations.push_back(what);
}

std::vector<std::string> takeViolations() {
  const std::lock_guard lock(everything);
  return std::exchange(violations, {});
}

} // namespace schedc::fake

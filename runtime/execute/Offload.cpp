#include "runtime/execute/Offload.h"

#include "runtime/transport/PayloadSpec.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

namespace schedc {
namespace {

int64_t sizeOf(const c10::Storage &storage) { return static_cast<int64_t>(storage.nbytes()); }

} // namespace

at::Tensor HostPool::take(int64_t bytes) {
  if (const auto fitting = spare.lower_bound(bytes); fitting != spare.end())
    return std::move(spare.extract(fitting).mapped());
  // One that is too small makes room, so there are never more buffers than were in use at once.
  if (!spare.empty())
    spare.erase(spare.begin());
  return streams.allocateOnHost(bytes);
}

Offload::Offload(std::vector<c10::Storage> activation, Streams &streams, HostPool &pool,
                 CopyTime *time)
    : activation(std::move(activation)), streams(streams), pool(pool) {
  for (const c10::Storage &storage : this->activation)
    totalBytes += padded(sizeOf(storage));
  onHost = pool.take(totalBytes);
  startCopies(/*toHost=*/true, time);
}

Offload::~Offload() {
  try {
    awaitCopy();
  } catch (const std::exception &) {
    return; // A device that has failed runs no more copies.
  }
}

void Offload::drop() {
  awaitCopy(); // The allocator may hand the memory to the compute stream's next operator.
  for (const c10::Storage &storage : activation)
    storage.set_data_ptr_noswap({nullptr, storage.device()});
}

void Offload::load(CopyTime *time) {
  assert(!waitForCopies && "an L comes before its D");
  for (const c10::Storage &storage : activation)
    storage.set_data_ptr_noswap(storage.allocator()->allocate(storage.nbytes()));
  startCopies(/*toHost=*/false, time);
  pool.giveBack(std::move(onHost));
}

void Offload::awaitCopy() {
  if (waitForCopies)
    std::exchange(waitForCopies, nullptr)();
}

void Offload::startCopies(bool toHost, CopyTime *time) {
  const auto copy = [&] {
    const at::AutoDispatchBelowADInplaceOrView noHistory;
    int64_t offset = 0;
    for (const c10::Storage &storage : activation) {
      const at::Tensor here = at::empty({0}, at::TensorOptions(storage.device()).dtype(at::kByte))
                                  .set_(storage, 0, {sizeOf(storage)}, {1});
      const at::Tensor there = onHost.narrow(0, offset, sizeOf(storage));
      (toHost ? there : here).copy_(toHost ? here : there, /*non_blocking=*/true);
      offset += padded(sizeOf(storage));
    }
  };
  waitForCopies = streams.startCopies(copy, time);
}

} // namespace schedc

#include "runtime/replicate/Shards.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

namespace schedc {

Shards::Shards(const Group &replicas, Tensors members)
    : isTrained(members.front().requires_grad()), replicas(replicas), whole(std::move(members)) {
  const c10::NoGradGuard noGradients;
  int64_t length = 0;
  for (const at::Tensor &member : whole)
    length += member.numel();
  length = std::max<int64_t>(1, (length + replicas.size - 1) / replicas.size) * replicas.size;
  values = at::zeros({length}, whole.front().options());

  // The members keep version counters of their own, so gathering does not look like a change.
  for (const auto &[view, member] : llvm::zip(viewsOf(values), whole))
    member.set_data(view.copy_(member));
  shard = values.view({replicas.size, -1})[replicas.self].clone();
  for (const at::Tensor &slice : slicesOf(shard))
    slices.push_back(slice.variable_data().set_requires_grad(isTrained));
  release();
}

Tensors Shards::viewsOf(const at::Tensor &flat) const {
  Tensors views;
  int64_t offset = 0;
  for (const at::Tensor &member : whole) {
    views.push_back(flat.narrow(0, offset, member.numel()).view(member.sizes()));
    offset += member.numel();
  }
  return views;
}

Tensors Shards::slicesOf(const at::Tensor &share) const {
  Tensors result;
  int64_t offset = -replicas.self * share.numel();
  for (const at::Tensor &member : whole) {
    result.push_back(share.slice(0, std::max<int64_t>(offset, 0),
                                 std::max<int64_t>(offset + member.numel(), 0)));
    offset += member.numel();
  }
  return result;
}

// Tensors that autograd saved share the storage, so they lose and regain their memory with it.
Job Shards::gather() const {
  c10::StorageImpl &storage = *values.storage().unsafeGetStorageImpl();
  storage.set_data_ptr_noswap(storage.allocator()->allocate(values.nbytes()));
  storage.set_nbytes(values.nbytes());
  return replicas.transport->allGather(values, shard);
}

void Shards::release() const {
  c10::StorageImpl &storage = *values.storage().unsafeGetStorageImpl();
  storage.set_data_ptr_noswap(at::DataPtr(nullptr, values.device()));
  storage.set_nbytes(0);
}

void Shards::beginStep() {
  gradients = at::zeros({values.numel()}, shard.options());
  shardGradients = at::zeros({shard.numel()}, shard.options());
  for (const auto &[member, view] : llvm::zip(whole, viewsOf(gradients)))
    placed.emplace_back(member, view, /*keepsEarlier=*/false);
}

Job Shards::reduce() const {
  std::ranges::for_each(placed, &PlacedGradient::collect);
  return replicas.transport->reduceScatter(shardGradients, gradients);
}

std::vector<bool> Shards::usage() const {
  std::vector<bool> used;
  for (const auto &[gradient, slice] : llvm::zip(placed, slices))
    used.push_back(gradient.isUsed() || slice.grad().defined());
  return used;
}

void Shards::endStep(const std::vector<bool> &isUsed) {
  const c10::NoGradGuard noGradients;
  for (const auto &[slice, fresh, hasGradient] :
       llvm::zip(slices, slicesOf(shardGradients), isUsed))
    if (hasGradient)
      slice.mutable_grad() =
          slice.grad().defined() ? slice.grad().add_(fresh) : fresh.variable_data();
  for (const at::Tensor &member : whole)
    member.mutable_grad().reset();
  placed.clear();
  gradients.reset();
  shardGradients.reset();
}

} // namespace schedc

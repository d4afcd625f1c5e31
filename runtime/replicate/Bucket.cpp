#include "runtime/replicate/Bucket.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

namespace schedc {

Bucket::Bucket(Mesh::Impl &mesh, Tensors members, bool isSharded)
    : isSharded(isSharded), isTrained(members.front().requires_grad()), replicas(mesh.replicas),
      whole(std::move(members)) {
  const c10::NoGradGuard noGradients;
  for (const at::Tensor &member : whole)
    length += member.numel();
  length = std::max<int64_t>(1, (length + replicas.size - 1) / replicas.size) * replicas.size;

  // A sum to which only replica 0 adds anything is a broadcast.
  const at::Tensor flat = at::zeros({length}, whole.front().options());
  const Tensors views = viewsOf(flat);
  if (replicas.self == 0)
    for (const auto &[view, member] : llvm::zip(views, whole))
      view.copy_(member);
  mesh.communicateNow(Activity::with(replicas, none, "copying parameters"),
                      [this, flat] { replicas.transport->allReduce(flat); });
  if (!isSharded) {
    for (const auto &[view, member] : llvm::zip(views, whole))
      member.copy_(view);
    return;
  }

  // The members keep version counters of their own, so gathering does not look like a change.
  for (const auto &[view, member] : llvm::zip(views, whole))
    member.set_data(view);
  values = flat;
  shard = flat.view({replicas.size, -1})[replicas.self].clone();
  for (const at::Tensor &slice : slicesOf(shard))
    slices.push_back(slice.variable_data().set_requires_grad(isTrained));
  release();
}

Tensors Bucket::viewsOf(const at::Tensor &flat) const {
  Tensors views;
  int64_t offset = 0;
  for (const at::Tensor &member : whole) {
    views.push_back(flat.narrow(0, offset, member.numel()).view(member.sizes()));
    offset += member.numel();
  }
  return views;
}

Tensors Bucket::slicesOf(const at::Tensor &share) const {
  Tensors result;
  int64_t offset = -replicas.self * share.numel();
  for (const at::Tensor &member : whole) {
    result.push_back(share.slice(0, std::max<int64_t>(offset, 0),
                                 std::max<int64_t>(offset + member.numel(), 0)));
    offset += member.numel();
  }
  return result;
}

void Bucket::beginStep() {
  for (const at::Tensor &member : whole)
    if (member.requires_grad() != isTrained)
      throwUsage("a parameter was frozen or unfrozen: with replicas, that needs a new Pipeline");
  if (!isTrained)
    return;
  const c10::NoGradGuard noGradients;
  if (!gradients.defined())
    gradients = at::zeros({length}, whole.front().options());
  if (isSharded)
    shardGradients = at::zeros({shard.numel()}, shard.options());

  // What earlier steps added is the same on every replica, so only replica 0 brings it to the sum.
  hadGradient.clear();
  for (const auto &[member, view, own] : llvm::zip(whole, viewsOf(gradients), optimized())) {
    hadGradient.push_back(own.grad().defined());
    if (isSharded || replicas.self != 0 || !member.grad().defined())
      view.zero_();
    else if (!member.grad().is_alias_of(view))
      view.copy_(member.grad());
    // Optimizers refuse what autograd knows as a view.
    member.mutable_grad() = places.emplace_back(view.variable_data());
  }
}

bool Bucket::collect() const {
  const c10::NoGradGuard noGradients;
  bool hasCopied = false;
  for (const auto &[member, place] : llvm::zip(whole, places)) {
    if (member.grad().defined() && !member.grad().is_same(place)) {
      member.mutable_grad() = place.copy_(member.grad());
      hasCopied = true;
    }
  }
  return hasCopied;
}

std::vector<bool> Bucket::usage() const {
  // Autograd adds in place, which counts as a new version. The collectives write past that count.
  std::vector<bool> used;
  for (const auto &[place, had] : llvm::zip(places, hadGradient))
    used.push_back(had || place._version() > 0);
  return used;
}

void Bucket::reduce() const {
  if (isTrained && isSharded)
    replicas.transport->reduceScatter(shardGradients, gradients);
  else if (isTrained)
    replicas.transport->allReduce(gradients);
}

void Bucket::endStep() {
  places.clear();
  if (!isTrained || !isSharded)
    return;
  const c10::NoGradGuard noGradients;
  for (const auto &[slice, fresh] : llvm::zip(slices, slicesOf(shardGradients)))
    slice.mutable_grad() =
        slice.grad().defined() ? slice.grad().add_(fresh) : fresh.variable_data();
  for (const at::Tensor &member : whole)
    member.mutable_grad().reset();
  gradients.reset();
  shardGradients.reset();
}

// Tensors that autograd saved share the storage, so they lose and regain their memory with it.
void Bucket::allocate() const {
  if (!isSharded)
    return;
  c10::StorageImpl &storage = *values.storage().unsafeGetStorageImpl();
  storage.set_data_ptr_noswap(storage.allocator()->allocate(values.nbytes()));
  storage.set_nbytes(values.nbytes());
}

void Bucket::gather() const {
  if (isSharded)
    replicas.transport->allGather(values, shard);
}

void Bucket::release() const {
  if (!isSharded)
    return;
  c10::StorageImpl &storage = *values.storage().unsafeGetStorageImpl();
  storage.set_data_ptr_noswap(at::DataPtr(nullptr, values.device()));
  storage.set_nbytes(0);
}

} // namespace schedc

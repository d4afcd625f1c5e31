#include "runtime/execute/Ownership.h"

#include "llvm/ADT/STLExtras.h"

#include <torch/csrc/autograd/variable.h>

namespace schedc {
namespace {

bool isSoleOwner(const at::Tensor &tensor) {
  using torch::autograd::impl::is_tensor_stealable;
  // Memory that cannot be resized is borrowed, as from NumPy.
  if (!hasOwnStorage(tensor) || !is_tensor_stealable(tensor) || !tensor.storage().resizable() ||
      !tensor.is_non_overlapping_and_dense())
    return false;
  if (!tensor.is_view())
    return tensor.storage().unique();
  const auto &base = static_cast<const at::Tensor &>(tensor._base());
  return tensor.storage().use_count() == 2 && base.is_alias_of(tensor) && is_tensor_stealable(base);
}

/// The bytes that a tensor touches, as offsets within each `period` bytes of its storage. `end`
/// passes `period` if they wrap round.
struct Footprint {
  Footprint(const at::Tensor &tensor, int64_t period)
      : begin(tensor.storage_offset() * tensor.element_size() % period),
        end(begin + tensor.element_size()) {
    for (const auto &[size, stride] : llvm::zip(tensor.sizes(), tensor.strides()))
      end += (size - 1) * (stride * tensor.element_size() % period);
  }

  int64_t begin;
  int64_t end;
};

} // namespace

bool hasOwnStorage(const at::Tensor &tensor) {
  return tensor.has_storage() && !tensor.is_nested() &&
         !tensor.key_set().has(c10::DispatchKey::Python);
}

at::Tensor owned(at::Tensor tensor) {
  if (!tensor.defined())
    return tensor;
  const bool isShared = !isSoleOwner(tensor);
  if (tensor.requires_grad() || tensor.is_view())
    tensor = tensor.detach();
  return isShared ? tensor.clone() : tensor;
}

void separateFirstGradients(Tensors &weights) {
  std::erase_if(weights, [](const at::Tensor &weight) {
    at::Tensor &gradient = weight.mutable_grad();
    // What autograd leaves there is never a view to it. That would be the trainer's own buffer.
    if (gradient.defined() && hasOwnStorage(gradient) && !gradient.is_view() &&
        !gradient.storage().unique())
      gradient = gradient.detach().clone();
    return gradient.defined();
  });
}

// Two column slices of one matrix lie between each other in memory, yet within every row they are
// apart. So each stride is tried as a period, and then a period longer than any storage.
bool mayOverlap(const at::Tensor &one, const at::Tensor &other) {
  if (!one.defined() || !other.defined() || one.numel() == 0 || other.numel() == 0)
    return false;
  if (!hasOwnStorage(one) || !hasOwnStorage(other))
    return one.is_same(other);
  const auto areApartWithin = [&](int64_t period) {
    const Footprint first(one, period);
    const Footprint second(other, period);
    return std::max(first.end, second.end) <= period &&
           (first.end <= second.begin || second.end <= first.begin);
  };
  return one.is_alias_of(other) && !areApartWithin(INT64_MAX) &&
         llvm::none_of(one.strides(), [&](int64_t stride) {
           return stride > 0 && areApartWithin(stride * one.element_size());
         });
}

} // namespace schedc

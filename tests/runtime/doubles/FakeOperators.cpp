// The operators of the fake device. Those that only handle memory are here. LibTorch's fallback
// runs all others on the CPU, and reaches the device's memory only through `copyFrom`.

#include "tests/runtime/doubles/FakeDevice.h"

#include "llvm/Support/SaveAndRestore.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/strides.h>
#include <torch/library.h>

namespace schedc::fake {
namespace {

using MaybeType = std::optional<at::ScalarType>;
using MaybeDevice = std::optional<at::Device>;

/// The fallback's own copies to and from the CPU are not the program's.
thread_local bool isInFallback = false;

Bytes bytesOf(const at::Tensor &tensor) {
  return {tensor.const_data_ptr(), at::detail::computeStorageNbytes(
                                       tensor.sizes(), tensor.strides(), tensor.element_size())};
}

at::Tensor emptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides, MaybeType type,
                        std::optional<at::Layout>, MaybeDevice device, std::optional<bool>) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, allocator(),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(type));
}

at::Tensor empty(at::IntArrayRef sizes, MaybeType type, std::optional<at::Layout>,
                 MaybeDevice device, std::optional<bool>, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, allocator(),
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   c10::dtype_or_default(type), format);
}

at::Tensor &setStorage(at::Tensor &tensor, c10::Storage storage, int64_t offset,
                       at::IntArrayRef sizes, at::IntArrayRef strides) {
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

/// Only results that have no values yet are resized.
const at::Tensor &resize(const at::Tensor &tensor, at::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> format) {
  if (tensor.sizes() != sizes) {
    const at::Tensor fresh = empty(sizes, tensor.scalar_type(), {}, tensor.device(), {}, format);
    at::Tensor same = tensor;
    setStorage(same, fresh.storage(), 0, sizes, fresh.strides());
  }
  return tensor; // NOLINT(bugprone-return-const-ref-from-parameter): the signature is ATen's.
}

at::Tensor copyFrom(const at::Tensor &from, const at::Tensor &to, bool isNonBlocking) {
  const c10::DeviceGuard guard((to.is_cpu() ? from : to).device());
  runOperator({bytesOf(from), bytesOf(to)}, [&] { hostAliasOf(to).copy_(hostAliasOf(from)); });
  if ((from.is_cpu() || to.is_cpu()) && !isNonBlocking && !isInFallback)
    noteSynchronization();
  return to;
}

at::Tensor copyFromAndResize(const at::Tensor &from, const at::Tensor &to) {
  return copyFrom(from, resize(to, from.sizes(), {}), /*isNonBlocking=*/false);
}

at::Scalar item(const at::Tensor &tensor) { return tensor.cpu().item(); }

void fallBackToCpu(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  const llvm::SaveAndRestore inFallback(isInFallback, true);
  if (op.operator_name().name == "aten::mm")
    noteProduct();
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

} // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", emptyStrided);
  library.impl("set_.source_Storage_storage_offset", setStorage);
  library.impl("resize_", resize);
  library.impl("_copy_from", copyFrom);
  library.impl("_copy_from_and_resize", copyFromAndResize);
  library.impl("_local_scalar_dense", item);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<fallBackToCpu>());
}

} // namespace schedc::fake

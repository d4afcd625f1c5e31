#include "runtime/cuda/TorchCuda.h"

#include "runtime/cuda/CudaBackend.h"

#include "llvm/Support/SaveAndRestore.h"

#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

namespace schedc {
namespace {

c10::DeviceIndex chooseGpu(c10::Device device) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0)
    throwUsage("cannot use CUDA: no GPU was found ({0})", cudaGetErrorString(status));
  if (device.has_index() && device.index() >= count)
    throwUsage("cannot use {0}: this machine has {1}", device.str(), counted(count, "GPU"));
  if (device.has_index())
    return device.index();
  for (const char *name : {"LOCAL_RANK", "RANK"})
    if (unsigned rank = 0; !llvm::StringRef(std::getenv(name)).getAsInteger(10, rank))
      return static_cast<c10::DeviceIndex>(rank % count);
  return c10::cuda::current_device();
}

} // namespace

Backend torchCudaBackend(c10::Device device) {
  const c10::DeviceIndex index = chooseGpu(device);
  device.set_index(index);
  c10::cuda::set_device(index);

  // A job allocates while the communication stream is current, but all memory must belong to the
  // compute stream: that is the order in which the allocator may recycle it.
  const auto displaced = std::make_shared<std::optional<c10::cuda::CUDAStream>>();
  const auto compute = [=] { return displaced->value_or(c10::cuda::getCurrentCUDAStream(index)); };
  return cudaBackend({
      .device = device,
      .ordinal = index,
      .computeStream = [=] { return compute().stream(); },
      .allocate =
          [=](int64_t bytes) {
            const c10::cuda::CUDAStreamGuard guard(compute());
            return at::empty({bytes}, at::TensorOptions(device).dtype(at::kByte));
          },
      .callOn =
          [=](cudaStream_t stream, const std::function<void()> &job) {
            const llvm::SaveAndRestore remembered(*displaced, std::optional(compute()));
            const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromExternal(stream, index));
            job();
          },
  });
}

} // namespace schedc

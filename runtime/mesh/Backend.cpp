#include "runtime/mesh/Streams.h"

#ifdef SCHEDC_HAS_CUDA
#include "runtime/cuda/TorchCuda.h"
#endif

namespace schedc {

Backend backendFor(c10::Device device) {
  if (device.is_cpu())
    return hostBackend();
  if (!device.is_cuda())
    throwUsage("the runtime runs on the CPU and on CUDA, not on {0}", device.str());
#ifdef SCHEDC_HAS_CUDA
  return torchCudaBackend(device);
#else
  throwUsage(
      "cannot use CUDA: this build has none, since it found no CUDA toolkit or no CUDA LibTorch");
#endif
}

} // namespace schedc

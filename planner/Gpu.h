// A GPU and its links. The built-in ones are the files of planner/gpus.
#pragma once

#include "compiler/Diagnostic.h"

namespace schedc::planner {

inline constexpr double gibibyte = 1 << 30;

/// In bytes, seconds and floating-point operations. Link speeds are for one GPU, each way.
struct Gpu {
  std::string name;
  double memory = 0;
  /// What the driver, NCCL and the allocator's fragments take from `memory`.
  double reserved = 0;
  double flops = 0;
  /// 0 if it lacks the format.
  double fp8Flops = 0;
  double fp4Flops = 0;
  double memoryBandwidth = 0;
  /// A node is an NVLink domain, which may be a whole rack.
  int perNode = 0;
  double nodeBandwidth = 0;
  double networkBandwidth = 0;
  /// To its host. The default is that of PCIe 4.
  double hostBandwidth = 25e9;

  /// The shares of those peaks that large kernels reach.
  double matmulEfficiency = 0;
  double fp8Efficiency = 0;
  double mxfp8Efficiency = 0;
  double fp4Efficiency = 0;
  double attentionEfficiency = 0;
  double memoryEfficiency = 0;
  double linkEfficiency = 0;
  /// The share of tensor and pipeline traffic that the usual software hides behind kernels.
  double overlap = 0;
  double kernelLatency = 0;
  double hopLatency = 0;
  /// What the host takes to launch a kernel, with the Python around it.
  double launchLatency = 0;

  double usableMemory() const { return memory - reserved; }
};

std::vector<llvm::StringRef> builtInGpus();

llvm::Expected<Gpu> readGpu(const SourcePtr &file);

/// `name` is a built-in GPU or a path.
llvm::Expected<Gpu> loadGpu(llvm::StringRef name);

} // namespace schedc::planner

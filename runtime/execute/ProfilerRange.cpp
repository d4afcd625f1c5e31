#include "runtime/execute/ProfilerRange.h"

#include "compiler/ProfilerNames.h"

#include <torch/csrc/profiler/orchestration/observer.h>
#include <torch/csrc/profiler/stubs/base.h>

namespace schedc {
namespace {

namespace profiler = torch::profiler::impl;

/// Tools such as Nsight Systems attach through this variable. Under `emit_nvtx`, PyTorch passes
/// the recorded range on by itself.
bool needsNvtxRange() {
  static const bool hasTool = std::getenv("NVTX_INJECTION64_PATH") != nullptr;
  return hasTool && profiler::cudaStubs()->enabled() &&
         profiler::profilerType() != profiler::ActiveProfilerType::NVTX;
}

} // namespace

ProfilerRange::ProfilerRange(const Instruction &instruction)
    : ProfilerRange([&] { return profilerPrefix.str() + instruction.name(); }) {}

ProfilerRange::ProfilerRange(llvm::function_ref<std::string()> makeName)
    : isInNvtx(needsNvtxRange()) {
  std::optional<at::StepCallbacks> callbacks =
      at::getStepCallbacksUnlessEmpty(at::RecordScope::USER_SCOPE);
  if (!callbacks && !isInNvtx)
    return;
  std::string name = makeName();
  if (isInNvtx)
    profiler::cudaStubs()->rangePush(name.c_str());
  if (callbacks)
    record.emplace(std::move(*callbacks)).before(std::move(name));
}

ProfilerRange::~ProfilerRange() {
  record.reset();
  if (isInNvtx)
    profiler::cudaStubs()->rangePop();
}

} // namespace schedc

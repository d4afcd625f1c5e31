// Shows an instruction in torch.profiler and in NVTX.
#pragma once

#include "compiler/Program.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <ATen/record_function.h>

namespace schedc {

/// The range lasts as long as this object, and has PyTorch's name for the instruction, such as
/// "PP:0F0". While no profiler listens, the name is not even made.
class ProfilerRange {
public:
  explicit ProfilerRange(const Instruction &instruction);
  explicit ProfilerRange(llvm::function_ref<std::string()> makeName);
  ~ProfilerRange();
  ProfilerRange(const ProfilerRange &) = delete;
  ProfilerRange &operator=(const ProfilerRange &) = delete;

private:
  std::optional<at::RecordFunction> record;
  bool isInNvtx = false;
};

} // namespace schedc

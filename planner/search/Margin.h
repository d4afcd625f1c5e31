// The memory that a plan leaves free, because its estimate may be too low.
#pragma once

#include "planner/Gpu.h"

namespace schedc::planner {

/// A share of a GPU's usable memory, and bytes on top of that.
struct Margin {
  double share = 0.1;
  double bytes = 0;

  double on(const Gpu &gpu) const { return share * gpu.usableMemory() + bytes; }
};

/// "5%", "4GiB" or "0". It refuses as `usage`, in a message that begins with `name`.
llvm::Expected<Margin> parseMargin(llvm::StringRef name, llvm::StringRef word);

} // namespace schedc::planner

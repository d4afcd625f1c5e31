// Numbers as users type them, in a flag or in an argument of Python's.
//
// Each reader takes the whole of `word`, in decimal. It refuses anything else as `usage`, in a
// message that begins with `name`.
#pragma once

#include "compiler/Diagnostic.h"
#include "compiler/Units.h"

namespace schedc {

llvm::Expected<int64_t> readInteger(llvm::StringRef name, llvm::StringRef word);

/// A finite number that is not negative.
llvm::Expected<double> readAmount(llvm::StringRef name, llvm::StringRef word);

/// An amount, which a unit may follow to make it bytes: "75GiB" is 75 x 2^30, "80 GB" is 80 x 10^9.
llvm::Expected<double> readSize(llvm::StringRef name, llvm::StringRef word);

/// "s", "ms", "us" or "ns".
llvm::Expected<Unit> readTimeUnit(llvm::StringRef name, llvm::StringRef word);

/// "bytes", or a unit that a size may carry.
llvm::Expected<Unit> readMemoryUnit(llvm::StringRef name, llvm::StringRef word);

} // namespace schedc

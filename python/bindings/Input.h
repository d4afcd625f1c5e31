// A source or costs, as Python hands them over.
#pragma once

#include "compiler/formats/Files.h"

namespace schedc {

/// A name for messages, and the text itself unless it is to be read under that name.
using Input = std::pair<std::string, std::optional<std::string>>;

inline llvm::Expected<SourcePtr> openInput(const Input &input,
                                           llvm::Expected<SourcePtr> (*open)(llvm::StringRef)) {
  return input.second ? decodeText(input.first, *input.second) : open(input.first);
}

} // namespace schedc

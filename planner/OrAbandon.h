// Lets code within `attempt` call functions that return errors.
#pragma once

#include "compiler/Diagnostic.h"

namespace schedc {

template <typename T> T orAbandon(llvm::Expected<T> result) {
  if (!result)
    abandon(diagnosticOf(result.takeError()));
  return std::move(*result);
}

} // namespace schedc

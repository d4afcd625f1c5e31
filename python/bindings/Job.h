// What the parts of schedc._core have in common.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Source.h"
#include "python/bindings/Errors.h"

namespace schedc {

inline void orRaise(llvm::Error error) {
  if (!error)
    return;
  const Diagnostic diagnostic = diagnosticOf(std::move(error));
  raiseInPython(nameOf(diagnostic.code).str(), diagnostic.locatedMessage());
}

template <typename T> T orRaise(llvm::Expected<T> value) {
  orRaise(value.takeError());
  return std::move(*value);
}

/// Each warning's code and message.
using WarningTexts = std::vector<std::pair<std::string, std::string>>;

inline WarningTexts textsOf(const Warnings &warnings) {
  WarningTexts texts;
  for (const Diagnostic &warning : warnings)
    texts.emplace_back(nameOf(warning.code), warning.locatedMessage());
  return texts;
}

/// A proved schedule with its costs.
struct Job {
  Source source;
  Costs costs;
  WarningTexts warnings = {};
  /// For its pictures.
  double memoryLimit = Costs::unlimited;
};

} // namespace schedc

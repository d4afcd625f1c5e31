// What the fuzz targets have in common. Each one defines `fuzz`.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Source.h"

namespace schedc::test {

/// Called with each input that decodes as text.
void fuzz(const SourcePtr &file);

/// Stops the fuzzer unless `holds`.
void insist(bool holds, const char *claim);

/// Prints a refusal into nothing, since putting it into words can go wrong too.
template <typename T> bool isAccepted(llvm::Expected<T> &result) {
  if (result)
    return true;
  diagnosticOf(result.takeError()).print(llvm::nulls());
  return false;
}

/// Whatever a reader accepts must simulate, draw, lower to a program that passes the proof, and
/// read back the same from every format that it can be written in.
void exercise(const Source &source, const Costs &costs);
/// The same with costs under which transfers take time.
void exercise(const Source &source);

} // namespace schedc::test

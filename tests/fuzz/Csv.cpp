#include "tests/fuzz/Exercise.h"

namespace schedc::test {

void fuzz(const SourcePtr &file) {
  Warnings warnings;
  llvm::Expected<Source> source = Source::readTable(
      file, warnings, file->text.size() % 2 == 0 ? BadTransfers::Refuse : BadTransfers::Discard);
  for (const Diagnostic &warning : warnings)
    warning.print(llvm::nulls(), Severity::Warning);
  if (isAccepted(source))
    exercise(*source);
}

} // namespace schedc::test

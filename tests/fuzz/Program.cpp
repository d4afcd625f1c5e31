#include "tests/fuzz/Exercise.h"

namespace schedc::test {

void fuzz(const SourcePtr &file) {
  llvm::Expected<Source> source = Source::readProgramFile(file);
  if (isAccepted(source))
    exercise(*source);
}

} // namespace schedc::test

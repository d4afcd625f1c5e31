#include "dsl/Evaluate.h"
#include "dsl/Parse.h"
#include "dsl/Squeeze.h"
#include "tests/fuzz/Exercise.h"

namespace schedc::test {

void fuzz(const SourcePtr &file) {
  llvm::Expected<dsl::Script> script = dsl::parse(file);
  if (!isAccepted(script))
    return;
  // The length picks a small shape, and a small budget keeps endless loops cheap.
  const auto length = std::ssize(file->text);
  llvm::Expected<Schedule> schedule =
      dsl::evaluate(*script, {1 + length % 4, 1 + length / 4 % 8}, /*budget=*/20'000);
  if (!isAccepted(schedule))
    return;
  llvm::Expected<SoundSchedule> sound = verifySchedule(std::move(*schedule));
  if (sound && script->squeeze)
    sound = dsl::squeeze(*sound, script->squeeze);
  if (isAccepted(sound))
    exercise(Source(std::move(*sound)));
}

} // namespace schedc::test

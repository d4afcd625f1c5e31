// Problems and checks that the tuner's tests share.
#pragma once

#include "compiler/formats/CostsJson.h"
#include "tools/bench/tune/Cases.h"
#include "tuner/Tune.h"

#include <gmock/gmock.h>

namespace schedc::test {

/// `costs` is the text of a costs file.
inline TuningProblem problemOf(Placement placement, int ranks, int microbatches,
                               const std::string &costs = "{}",
                               double memoryLimit = Costs::unlimited) {
  const int chunks = placement == Placement::Linear ? 1 : 2;
  const auto file = std::make_shared<SourceFile>(SourceFile{"costs.json", costs});
  return {Shape::placed(placement, ranks, chunks, microbatches),
          llvm::cantFail(readCosts(file, ranks * chunks)), memoryLimit};
}

/// A budget that does not depend on the machine.
inline TuningOptions passes(int64_t count) {
  return {.seconds = Costs::unlimited, .iterations = count};
}

inline Tuned tuned(const TuningProblem &problem, int64_t count) {
  return llvm::cantFail(tune(problem, passes(count)));
}

inline Figures figuresUnder(const Costs &costs, Schedule schedule) {
  return llvm::cantFail(
      simulate(Source(llvm::cantFail(verifySchedule(std::move(schedule)))), costs));
}

inline bool splitsABackward(const Schedule &schedule) {
  return std::ranges::any_of(schedule.steps, [](const Step &step) {
    return step.action.pass == Pass::Input || step.action.pass == Pass::Weight;
  });
}

MATCHER_P(isAtMost, bound, "is at most " + number(bound)) { return meets(arg, bound); }
MATCHER_P(isAbout, value, "is " + number(value)) { return meets(arg, value) && meets(value, arg); }

} // namespace schedc::test

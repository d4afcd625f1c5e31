// Tuning for microbatches of unequal cost, at leisure and for one step.

#include "compiler/formats/TorchHazards.h"
#include "tests/tuner/Problems.h"

#include <cmath>

namespace schedc::test {
namespace {

TuningProblem unequal(uint64_t seed) {
  TuningProblem problem = problemOf(Placement::Linear, 4, 12, "{}", 4);
  makeMicrobatchesUnequal(problem, seed);
  problem.wholeBackward = true;
  return problem;
}

std::string rowsOf(const Tuned &result) { return test::rowsOf(*result.source.schedule()); }

TEST(Unequal, TheOrderIsChosenUnlessItMustBeKept) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    TuningProblem problem = unequal(seed);
    const Tuned free = tuned(problem, 1000);
    problem.keepsOrder = true;
    const Tuned kept = tuned(problem, 1000);
    EXPECT_LT(free.value, kept.value);
    EXPECT_TRUE(checkLastStageOrder(free.source.schedule()));
    EXPECT_FALSE(checkLastStageOrder(kept.source.schedule()));
  }
}

TEST(Unequal, BeatsThePeersAtLeisureAndForOneStep) {
  SKIP_WITHOUT_SHARED_DATA();
  const std::vector<bench::ReferenceCase> cases = casesIn("ragged");
  double atLeisure = 1;
  double forOneStep = 1;
  for (const bench::ReferenceCase &each : cases) {
    const auto factorOf = [&](const Tuned &result) {
      return std::pow(result.value / each.peerMakespan, 1.0 / static_cast<double>(cases.size()));
    };
    const Tuned result = tuned(each.problem, 20'000);
    EXPECT_THAT(result.value, isAtMost(each.peerMakespan)) << each.name;
    atLeisure *= factorOf(result);
    forOneStep *= factorOf(valueOf(tuneStep(each.problem, 0)));
  }
  EXPECT_LE(atLeisure, 0.93);
  EXPECT_LE(forOneStep, 0.95);
}

TEST(TuneStep, DependsOnItsArgumentsAlone) {
  const std::string first = rowsOf(valueOf(tuneStep(unequal(0), 1)));
  EXPECT_EQ(rowsOf(valueOf(tuneStep(unequal(0), 1))), first);
  EXPECT_NE(rowsOf(valueOf(tuneStep(unequal(0), 2))), first);
}

TEST(TuneStep, IsNeverWorseThanAStart) {
  TuningProblem problem = problemOf(Placement::Linear, 8, 32, "{}", 6);
  makeMicrobatchesUnequal(problem, 0);
  const Tuned earlier = tuned(problem, 10'000);
  ASSERT_GT(valueOf(tuneStep(problem, 0)).value, earlier.value);
  EXPECT_THAT(valueOf(tuneStep(problem, 0, earlier.source)).value, isAtMost(earlier.value));
}

TEST(TuneStep, RefusesABatchWhoseLargestMicrobatchCannotFit) {
  TuningProblem problem = unequal(0);
  problem.costs.memoryScale.rows.front()[7] = 4.5;
  EXPECT_THAT(verdictOf(tuneStep(problem, 0)), HasSubstr("the least that would do is 4.5"));
}

} // namespace
} // namespace schedc::test

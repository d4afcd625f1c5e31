// Tuning with offloading and recomputing.

#include "tests/tuner/Problems.h"
#include "tuner/search/Draft.h"

namespace schedc::test {
namespace {

TuningProblem evicting(double memoryLimit, const std::string &costs) {
  TuningProblem problem = problemOf(Placement::Loop, 4, 16, costs, memoryLimit);
  problem.mayOffload = problem.mayRecompute = true;
  return problem;
}

/// The same order, with one activation kept on the device.
Schedule keeping(Action kept, const Schedule &schedule) {
  search::Draft draft = search::draftOf(schedule);
  std::erase_if(draft[schedule.shape.rankOf(kept)], [&](Action action) {
    return search::isRecipeMiddle(action.pass) && action.as(kept.pass) == kept;
  });
  return search::scheduleOf(draft, schedule.shape);
}

TEST(Eviction, NoneIsMadeThatTheLimitDoesNotCallFor) {
  int evictions = 0;
  for (const double limit : {1, 2, 3, 5, 8}) {
    for (const char *costs : {"{}", R"({"host_bandwidth": 0.3})"}) {
      for (const int budget : {0, 30, 500}) {
        const TuningProblem problem = evicting(limit, costs);
        const Tuned result = tuned(problem, budget);
        const Schedule &schedule = *result.source.schedule();
        for (const Step &step : schedule.steps) {
          if (step.action.pass != Pass::Offload && step.action.pass != Pass::Recompute)
            continue;
          ++evictions;
          ASSERT_GT(figuresUnder(problem.costs, keeping(step.action, schedule)).peakMemory(), limit)
              << step.action.str() << " after " << budget << " passes with " << costs;
        }
      }
    }
  }
  EXPECT_GT(evictions, 100);
}

TEST(Eviction, TheCheaperRecipeIsChosen) {
  const Tuned fastLink = tuned(evicting(3, R"({"host_bandwidth": 4})"), 2000);
  EXPECT_GT(countOf(Pass::Offload, fastLink), 0);
  EXPECT_EQ(countOf(Pass::Recompute, fastLink), 0);
  const Tuned slowLink = tuned(evicting(3, R"({"host_bandwidth": 0.02})"), 2000);
  EXPECT_EQ(countOf(Pass::Offload, slowLink), 0);
  EXPECT_GT(countOf(Pass::Recompute, slowLink), 0);
}

TEST(Eviction, WhatTheHostCannotTakeIsRecomputed) {
  TuningProblem problem = evicting(3, R"({"host_bandwidth": 4})");
  ASSERT_GT(tuned(problem, 500).figures.peakHostMemory(), 2);
  problem.hostMemoryLimit = 2;
  const Tuned result = tuned(problem, 500);
  EXPECT_EQ(result.figures.peakHostMemory(), 2);
  EXPECT_GT(countOf(Pass::Recompute, result), 0);
}

TEST(Eviction, TheLeastMemoryThatIsNamedCountsCheckpoints) {
  TuningProblem problem = evicting(1, R"({"checkpoint": 0.25})");
  problem.mayOffload = false;
  EXPECT_THAT(verdictOf(tune(problem, passes(0))), HasSubstr("the least that would do is 1.25"));
  problem.memoryLimit = 1.25;
  EXPECT_EQ(tuned(problem, 50).figures.peakMemory(), 1.25);
}

TEST(Eviction, BeatsPipeOffload) {
  SKIP_WITHOUT_SHARED_DATA();
  double gap = 0;
  double peerGap = 0;
  for (const bench::ReferenceCase &each : casesIn("offload")) {
    const Tuned result = tuned(each.problem, 1000);
    EXPECT_THAT(result.value, isAtMost(each.peerMakespan)) << each.name;
    gap += result.value / each.lowerBound - 1;
    peerGap += each.peerMakespan / each.lowerBound - 1;
  }
  EXPECT_LE(gap, 0.6 * peerGap); // With a fraction of the benchmark's time.
}

} // namespace
} // namespace schedc::test

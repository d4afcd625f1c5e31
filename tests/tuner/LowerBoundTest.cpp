#include "tuner/bound/LowerBound.h"

#include "tests/tuner/Exhaustive.h"
#include "tests/tuner/Problems.h"

namespace schedc::test {
namespace {

/// Seeded problems of `least` to `most` forwards, a third of them about the span.
std::vector<TuningProblem> smallProblems(size_t count, int least, int most,
                                         bench::Variety variety) {
  std::vector<TuningProblem> problems;
  for (uint64_t seed = 0; problems.size() < count; ++seed) {
    variety.hasOddities = seed % 2 == 1;
    TuningProblem problem = bench::randomProblem(seed, variety);
    problem.objective = seed % 3 == 0 ? Objective::Span : Objective::Makespan;
    const int forwards = problem.shape.stages() * problem.shape.microbatches;
    if (problem.shape.ranks > 1 && problem.shape.microbatches > 1 && forwards >= least &&
        forwards <= most)
      problems.push_back(std::move(problem));
  }
  return problems;
}

/// How many problems have a bound that is their optimum, and how many a search that finds it.
struct Matches {
  int tight = 0;
  int found = 0;
};

Matches compareWithTheOptimum(std::vector<TuningProblem> problems, bool wholeBackward) {
  Matches matches;
  for (TuningProblem &problem : problems) {
    problem.costs.overlap = 1;
    problem.wholeBackward = wholeBackward;
    const double optimum = optimumOf(problem);
    const double bound = lowerBoundOf(problem);
    const double value = tuned(problem, 2000).value;
    EXPECT_THAT(bound, isAtMost(optimum));
    EXPECT_THAT(optimum, isAtMost(value));
    matches.tight += meets(optimum, bound);
    matches.found += meets(value, optimum);
  }
  return matches;
}

TEST(LowerBound, NeverPassesTheOptimumWhichTheSearchMostlyFinds) {
  const auto [tight, found] = compareWithTheOptimum(smallProblems(200, 6, 12, {3, 2, 5}), false);
  EXPECT_GE(tight, 140);
  EXPECT_GE(found, 190);
}

TEST(LowerBound, NeverPassesTheOptimumOfWholeBackwardsEither) {
  const auto [tight, found] = compareWithTheOptimum(smallProblems(200, 6, 18, {4, 2, 6}), true);
  EXPECT_GE(tight, 160);
  EXPECT_GE(found, 190);
}

TEST(LowerBound, HoldsForUnequalMicrobatchesInAnyOrder) {
  for (const bool wholeBackward : {false, true}) {
    std::vector<TuningProblem> problems = smallProblems(100, 4, wholeBackward ? 8 : 6, {3, 2, 4});
    for (const auto &[seed, problem] : llvm::enumerate(problems))
      makeMicrobatchesUnequal(problem, seed);
    EXPECT_GE(compareWithTheOptimum(problems, wholeBackward).found, 88);
  }
}

TEST(LowerBound, HoldsWithOffloadingAndRecomputing) {
  for (const bool wholeBackward : {false, true}) {
    std::vector<TuningProblem> problems = smallProblems(60, 4, wholeBackward ? 6 : 4, {3, 2, 3});
    for (const auto &[seed, problem] : llvm::enumerate(problems)) {
      problem.costs.hostBandwidth = 0.5 + static_cast<double>(seed % 5);
      problem.costs.stages.front().checkpoint = seed % 3 == 0 ? 0.2 : 0;
      problem.costs.stages.front().recompute = seed % 4 == 0 ? 0.3 : 1;
      if (seed % 2 == 0)
        makeMicrobatchesUnequal(problem, seed);
      makeMemoryScarce(problem, seed);
    }
    const auto [tight, found] = compareWithTheOptimum(problems, wholeBackward);
    EXPECT_GE(tight, 10);
    EXPECT_GE(found, 48);
  }
}

TEST(LowerBound, HoldsForGraphsCopiesAndSlices) {
  std::vector<TuningProblem> problems;
  for (unsigned seed = 0; problems.size() < 60; ++seed) {
    Sample sample(seed);
    std::optional<TuningProblem> problem = problemOf(sample);
    if (!problem || !llvm::is_contained({4, 6}, sample.graph.stages * sample.graph.microbatches))
      continue;
    problem->objective = seed % 3 == 0 ? Objective::Span : Objective::Makespan;
    if (seed % 4 == 0)
      problem->costs.timeScale = problem->costs.memoryScale = {};
    makeMemoryScarce(*problem, seed);
    problems.push_back(std::move(*problem));
  }
  const auto [tight, found] = compareWithTheOptimum(problems, true);
  EXPECT_GE(tight, 30);
  EXPECT_GE(found, 50);
}

TEST(LowerBound, HoldsForMessagesOverlapsAndAnyOrderOfMicrobatches) {
  int count = 0;
  for (TuningProblem &problem : smallProblems(24, 4, 4, {2, 1, 2, /*hasMessages=*/true})) {
    if (count % 5 < 2)
      makeMicrobatchesUnequal(problem, count);
    problem.costs.bandwidth /= 1 + count % 4 * 3;
    problem.costs.overlap = count++ % 6 == 0 ? 0.6 : 1;
    for (const bool wholeBackward : {false, true}) {
      problem.wholeBackward = wholeBackward;
      EXPECT_THAT(lowerBoundOf(problem), isAtMost(optimumBySimulation(problem)));
    }
  }
}

TEST(LowerBound, TakingMicrobatchesInOrderLosesNothing) {
  for (TuningProblem &problem : smallProblems(12, 4, 4, {2, 1, 2})) {
    problem.costs.overlap = 1;
    for (const bool wholeBackward : {false, true}) {
      problem.wholeBackward = wholeBackward;
      EXPECT_THAT(optimumOf(problem), isAbout(optimumBySimulation(problem)));
    }
  }
}

TEST(LowerBound, MatchesThePublishedBubbles) {
  // ZB-H1 idles for (p - 1)(F + I - W) in the memory of p microbatches.
  EXPECT_EQ(lowerBoundOf(problemOf(Placement::Linear, 4, 12, "{}", 4)), 3 * 12 + 3);
  TuningProblem roomy = problemOf(Placement::Linear, 4, 12, "{}", 7);
  roomy.objective = Objective::Span;
  EXPECT_EQ(lowerBoundOf(roomy), 3 * 12);
}

TEST(LowerBound, MatchesThePublishedBubblesOfWholeBackwards) {
  // 1F1B idles for (p - 1)(F + B), and so does interleaved 1F1B, with the F and B of one chunk.
  const std::string costs = R"({"backward": 3, "backward_input": 1, "backward_weight": 1})";
  for (const auto &[placement, chunks] : {std::pair(Placement::Linear, 1), {Placement::Loop, 2}}) {
    TuningProblem problem = problemOf(placement, 4, 12, costs);
    problem.wholeBackward = true;
    EXPECT_EQ(lowerBoundOf(problem), (12 * chunks + 3) * 4);
  }
}

TEST(LowerBound, SeesThatBothChunksOfAVShareLittleMemory) {
  // A rank holds each microbatch for 36 in all, and has room for two chunks. Its work is only 6.
  EXPECT_GE(lowerBoundOf(problemOf(Placement::V, 8, 32, "{}", 2)), 32 * 36 / 2);
}

TEST(LowerBound, SeesASlowLink) {
  const TuningProblem problem =
      problemOf(Placement::Linear, 2, 10, R"({"message": 10, "bandwidth": 1})");
  EXPECT_EQ(lowerBoundOf(problem), 1 + 2 * 10 * 10 + 2);
}

TEST(LowerBound, IsInfiniteIfNothingFits) {
  EXPECT_EQ(lowerBoundOf(problemOf(Placement::V, 2, 2, "{}", 1.5)), Costs::unlimited);
}

TEST(LowerBound, LiesBetweenTheReferenceBoundAndThePeer) {
  SKIP_WITHOUT_SHARED_DATA();
  for (const char *name : {"cases", "offload", "ragged"}) {
    for (const bench::ReferenceCase &each : casesIn(name)) {
      const double bound = lowerBoundOf(each.problem);
      EXPECT_THAT(each.lowerBound, isAtMost(bound)) << each.name;
      EXPECT_THAT(bound, isAtMost(each.peerMakespan)) << each.name;
    }
  }
}

} // namespace
} // namespace schedc::test

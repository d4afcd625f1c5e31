#include "tuner/Frontier.h"

#include "tests/tuner/Problems.h"

namespace schedc::test {
namespace {

TEST(Frontier, RunsFromTheLeastMemoryToTheFastestSchedule) {
  const TuningProblem problem = problemOf(Placement::Linear, 4, 64, R"({"static": 10})");
  const std::vector<Tuned> frontier = llvm::cantFail(frontierOf(problem, passes(200)));
  std::vector<double> memories;
  double slower = Costs::unlimited;
  for (const Tuned &point : frontier) {
    memories.push_back(point.figures.peakMemory());
    EXPECT_LT(point.value, std::exchange(slower, point.value));
    EXPECT_LE(point.lowerBound, point.value);
  }
  EXPECT_THAT(memories, testing::ElementsAre(11, 12, 13, 14));
  EXPECT_EQ(frontier.back().value, 3 * 64 + 3);
}

TEST(Frontier, OfWholeBackwardsEndsAt1F1B) {
  TuningProblem problem = problemOf(Placement::Linear, 4, 16);
  problem.wholeBackward = true;
  const std::vector<Tuned> frontier = llvm::cantFail(frontierOf(problem, passes(200)));
  ASSERT_EQ(frontier.size(), 4U);
  for (const Tuned &point : frontier)
    EXPECT_FALSE(splitsABackward(*point.source.schedule()));
  EXPECT_EQ(frontier.back().value, (16 + 3) * 3);
  EXPECT_TRUE(frontier.back().isOptimal());
}

TEST(Frontier, StaysWithinTheLimitHoweverOddTheCosts) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const TuningProblem problem = bench::randomProblem(seed, {4, 2, 8, seed % 2 == 0, true});
    for (const Tuned &point : llvm::cantFail(frontierOf(problem, passes(20))))
      EXPECT_TRUE(fitsWithin(point.figures.peakMemory(), problem.memoryLimit)) << "seed " << seed;
  }
}

TEST(Frontier, AFurtherRecipeReachesLowerAndIsNowhereWorse) {
  TuningProblem problem = problemOf(Placement::Loop, 4, 8, R"({"host_bandwidth": 0.5})");
  problem.mayOffload = problem.mayRecompute = true;
  const std::vector<Curve> curves = valueOf(curvesOf(problem, passes(100)));
  ASSERT_EQ(curves.size(), 4U);
  for (const Curve &curve : curves) {
    EXPECT_EQ(curve.points.front().figures.peakMemory(),
              curve.mayOffload || curve.mayRecompute ? 1 : 2);
    for (const Tuned &point : curve.points) {
      EXPECT_TRUE(curve.mayOffload || countOf(Pass::Offload, point) == 0);
      EXPECT_TRUE(curve.mayRecompute || countOf(Pass::Recompute, point) == 0);
      EXPECT_TRUE(llvm::any_of(curves.back().points, [&](const Tuned &rival) {
        return rival.figures.peakMemory() <= point.figures.peakMemory() &&
               meets(rival.value, point.value);
      }));
    }
  }
}

TEST(Frontier, ACurveOnWhichNothingFitsIsEmpty) {
  TuningProblem problem = problemOf(Placement::Loop, 2, 4, "{}", 1);
  problem.mayRecompute = true;
  const std::vector<Curve> curves = valueOf(curvesOf(problem, passes(20)));
  EXPECT_THAT(curves.front().points, IsEmpty());
  EXPECT_EQ(curves.back().points.size(), 1U);
}

TEST(Frontier, TheLibraryPointsAreThoseOfTheSimulator) {
  const std::vector<LibraryPoint> points =
      valueOf(libraryPointsOf(problemOf(Placement::Linear, 4, 8, "{}", 2)));
  const auto gpipe = std::ranges::find(points, "gpipe", &LibraryPoint::name);
  ASSERT_NE(gpipe, points.end());
  EXPECT_EQ(gpipe->figures.peakMemory(), 8);
  EXPECT_EQ(gpipe->value, 33);
}

} // namespace
} // namespace schedc::test

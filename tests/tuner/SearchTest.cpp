// The search's own arithmetic against the verifier and the simulator.

#include "tests/tuner/Problems.h"
#include "tuner/search/ListSchedule.h"
#include "tuner/search/Periodic.h"
#include "tuner/search/Sweeper.h"

namespace schedc::test {
namespace {

using namespace search;

void expectExact(const TuningProblem &problem, const Draft &draft, double value) {
  const Schedule schedule = scheduleOf(draft, problem.shape);
  EXPECT_FALSE(problem.wholeBackward && splitsABackward(schedule));
  const Figures figures = figuresUnder(problem.costs, schedule);
  EXPECT_TRUE(fitsWithin(figures.peakMemory(), problem.memoryLimit));
  EXPECT_NEAR(value, problem.valueOf(figures), 1e-9);
}

TEST(Search, EveryDraftIsSoundFitsAndIsValuedExactly) {
  int periodicCount = 0;
  for (uint64_t seed = 0; seed < 280; ++seed) {
    SCOPED_TRACE(seed);
    TuningProblem problem = bench::randomProblem(seed, {6, 3, 12, false, seed % 2 == 1});
    problem.objective = seed % 3 == 0 ? Objective::Span : Objective::Makespan;
    problem.wholeBackward = seed >= 200;
    const SearchSpace space(problem);
    Random random(seed);
    Draft draft = listSchedule(space, Policy::drawn(random));
    Sweeper sweeper(space, draft);
    expectExact(problem, draft, sweeper.value());
    if (const std::optional<Draft> periodic = periodicDraft(space, random)) {
      expectExact(problem, *periodic, Sweeper(space, *periodic).value());
      ++periodicCount;
    }

    for (int sweep = 0; sweep < 12; ++sweep) {
      sweeper.sweep({.temperature = 5}, random); // So hot that nearly every move is taken.
      sweeper.copyTo(draft);
      expectExact(problem, draft, sweeper.value());
    }
  }
  EXPECT_GT(periodicCount, 210);
}

TEST(Search, AColdSweepNeverLengthensTheSchedule) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const TuningProblem problem = bench::randomProblem(seed, {});
    const SearchSpace space(problem);
    Random random(seed);
    Sweeper sweeper(space, listSchedule(space, Policy::drawn(random)));
    for (int sweep = 0; sweep < 20; ++sweep) {
      const double before = sweeper.value();
      sweeper.sweep({}, random);
      EXPECT_THAT(sweeper.value(), isAtMost(before)) << "seed " << seed;
    }
  }
}

} // namespace
} // namespace schedc::test

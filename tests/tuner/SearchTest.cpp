// The search's own arithmetic against the verifier and the simulator.

#include "tests/tuner/Problems.h"
#include "tuner/search/Builders.h"
#include "tuner/search/Splice.h"
#include "tuner/search/Sweeper.h"

namespace schedc::test {
namespace {

using namespace search;

/// So hot that nearly every move is taken.
constexpr Heat scorching = {.temperature = 5};

void expectExact(const TuningProblem &problem, const Draft &draft, double value) {
  const Schedule schedule = scheduleOf(draft, problem.shape);
  EXPECT_FALSE(problem.wholeBackward && splitsABackward(schedule));
  const Figures figures = figuresUnder(problem.costs, schedule);
  EXPECT_TRUE(problem.isWithinLimits(figures)) << rowsOf(schedule);
  EXPECT_EQ(value, problem.valueOf(figures)) << rowsOf(schedule);
}

void expectExactThroughSweeps(const SearchSpace &space, Draft draft, Random &random) {
  Sweeper sweeper(space, draft);
  expectExact(space.problem, draft, sweeper.value());
  for (int sweep = 0; sweep < 4 && !testing::Test::HasFailure(); ++sweep) {
    sweeper.sweep(scorching, random);
    sweeper.copyTo(draft);
    expectExact(space.problem, draft, sweeper.value());
  }
}

/// Returns how many of the builders had a draft.
int expectEveryBuilderExact(const TuningProblem &problem, uint64_t seed) {
  const ActionGraph graph(problem);
  const SearchSpace space(graph);
  Random random(seed);
  const Order order = arrivalOrder(problem.shape);
  Builders builders(space, order, valueOf(startsFor(problem, {.triesLibrary = false})), random);
  int built = 0;
  for (size_t index = 0; index < builders.size(); ++index) {
    if (Scored scored = builders.climb(index, 3, 0, [] { return true; }); !scored.draft.empty()) {
      expectExactThroughSweeps(space, std::move(scored.draft), random);
      ++built;
    }
  }
  return built;
}

TEST(Search, ValuesAnyGraphWithAnyRecipesAndLinksAsTheSimulatorDoes) {
  for (unsigned seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Sample sample(seed);
    std::optional<TuningProblem> problem = problemOf(sample);
    if (!problem)
      continue;
    problem->objective = seed % 3 == 0 ? Objective::Span : Objective::Makespan;
    problem->costs.bandwidth = seed % 2 == 0 ? Costs::unlimited : 2;
    for (StageCosts &stage : problem->costs.stages) {
      stage.message = sample.generator.below(3);
      stage.gather = stage.reduce = seed % 7 == 0 ? sample.generator.below(3) : 0;
    }
    const ActionGraph graph(*problem);
    Random random(seed);
    expectExactThroughSweeps(SearchSpace(graph), draftOf(*valueOf(sample.read()).schedule()),
                             random);
  }
}

TEST(Search, EveryDraftForAChainIsSoundFitsAndIsValuedExactly) {
  int built = 0;
  for (uint64_t seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    TuningProblem problem = bench::randomProblem(seed, {6, 3, 12, false, seed % 2 == 1});
    problem.objective = seed % 3 == 0 ? Objective::Span : Objective::Makespan;
    problem.wholeBackward = seed % 5 == 0;
    problem.costs.hostBandwidth = 0.7;
    if (seed % 7 < 2)
      makeMicrobatchesUnequal(problem, seed);
    if (seed >= 200)
      makeMemoryScarce(problem, seed);
    built += expectEveryBuilderExact(problem, seed);
  }
  EXPECT_GT(built, 800);
}

TEST(Search, EveryDraftForAGraphIsSoundFitsAndIsValuedExactly) {
  int built = 0;
  for (unsigned seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Sample sample(seed);
    if (std::optional<TuningProblem> problem = problemOf(sample)) {
      makeMemoryScarce(*problem, seed);
      built += expectEveryBuilderExact(*problem, seed);
    }
  }
  EXPECT_GT(built, 400);
}

/// A list schedule, shaken so that its stretches differ.
Scored unevenDraft(const SearchSpace &space, Random &random) {
  ListScheduler scheduler(space);
  scheduler.run(Policy::drawn(random), arrivalOrder(space.shape));
  Draft draft = scheduler.draft();
  Sweeper sweeper(space, draft);
  sweeper.sweep({.temperature = space.typicalTime}, random);
  sweeper.copyTo(draft);
  return {std::move(draft), sweeper.value()};
}

TEST(Search, SplicesAreSoundFitAndMostlyShortenAnUnevenDraft) {
  constexpr int problems = 150;
  int byItself = 0;
  int byADonor = 0;
  for (uint64_t seed = 0; seed < problems && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    TuningProblem problem = bench::randomProblem(seed, {4, 2, 16, false, seed % 2 == 1});
    problem.objective = seed % 3 == 0 ? Objective::Span : Objective::Makespan;
    problem.wholeBackward = seed % 5 == 0;
    const ActionGraph graph(problem);
    const SearchSpace space(graph);
    Random random(seed);
    const Scored host = unevenDraft(space, random);
    const auto gainsFrom = [&](const std::vector<Draft> &donors) {
      const Scored result = withSplices(space, host.draft, donors, 20, random, [] { return true; });
      expectExact(problem, result.draft, result.value);
      EXPECT_THAT(result.value, isAtMost(host.value));
      return !meets(host.value, result.value);
    };
    byItself += gainsFrom({}) ? 1 : 0;
    byADonor += gainsFrom({unevenDraft(space, random).draft}) ? 1 : 0;
  }
  EXPECT_GT(byItself, problems / 5);
  EXPECT_GT(byADonor, problems / 2);
}

TEST(Search, AColdSweepNeverLengthensTheSchedule) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const TuningProblem problem = bench::randomProblem(seed, {});
    const ActionGraph graph(problem);
    const SearchSpace space(graph);
    Random random(seed);
    ListScheduler scheduler(space);
    ASSERT_NE(scheduler.run(Policy::drawn(random), arrivalOrder(problem.shape)), Costs::unlimited);
    Sweeper sweeper(space, scheduler.draft());
    for (int sweep = 0; sweep < 20; ++sweep) {
      const double before = sweeper.value();
      sweeper.sweep({}, random);
      EXPECT_THAT(sweeper.value(), isAtMost(before)) << "seed " << seed;
    }
  }
}

} // namespace
} // namespace schedc::test

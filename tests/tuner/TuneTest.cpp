#include "compiler/formats/WriteTorchCsv.h"
#include "dsl/Library.h"
#include "dsl/Load.h"
#include "tests/tuner/Problems.h"

namespace schedc::test {
namespace {

std::string csvOf(const Tuned &result) {
  std::string csv;
  llvm::raw_string_ostream out(csv);
  llvm::cantFail(writeTorchCsv(result.source.schedule(), out));
  return csv;
}

Diagnostic refusalOf(const TuningProblem &problem, const TuningOptions &options = {}) {
  llvm::Expected<Tuned> result = tune(problem, options);
  if (result)
    throw std::logic_error("the problem was accepted");
  return diagnosticOf(result.takeError());
}

void expectNoLibraryScheduleBeats(const Tuned &result, const TuningProblem &problem) {
  const Shape &shape = problem.shape;
  const dsl::Arguments arguments{shape.ranks, shape.microbatches, shape.stages() / shape.ranks};
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    Warnings warnings;
    const std::optional<Source> source =
        llvm::expectedToOptional(loadSource(entry.name, arguments, warnings));
    if (!source || source->shape() != shape || source->schedule().isInference() ||
        source->schedule().uses(Pass::Offload) ||
        (problem.wholeBackward && splitsABackward(*source->schedule())))
      continue;
    const Figures figures = llvm::cantFail(simulate(*source, problem.costs));
    EXPECT_TRUE(!fitsWithin(figures.peakMemory(), problem.memoryLimit) ||
                meets(result.value, problem.valueOf(figures)))
        << entry.name.str();
  }
}

TEST(Tune, ResultsAreSoundFitAndBeatTheLibrary) {
  for (uint64_t seed = 0; seed < 180; ++seed) {
    SCOPED_TRACE(seed);
    TuningProblem problem = bench::randomProblem(seed, {6, 3, 12, seed % 4 > 1, seed % 2 == 1});
    problem.objective = seed % 3 == 0 ? Objective::Span : Objective::Makespan;
    problem.wholeBackward = seed >= 120;
    const Tuned result = tuned(problem, 60);
    EXPECT_FALSE(problem.wholeBackward && splitsABackward(*result.source.schedule()));
    const Figures figures = figuresUnder(problem.costs, *result.source.schedule());
    EXPECT_EQ(result.value, problem.valueOf(figures));
    EXPECT_TRUE(fitsWithin(figures.peakMemory(), problem.memoryLimit));
    EXPECT_LE(result.lowerBound, result.value);
    EXPECT_FALSE(llvm::errorToBool(checkRunsInTorch(result.source.schedule())));
    expectNoLibraryScheduleBeats(result, problem);
  }
}

TEST(Tune, ResultsForGraphsAreSoundFitAndUseOnlyWhatIsAllowed) {
  for (unsigned seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Sample sample(seed);
    std::optional<TuningProblem> problem = problemOf(sample);
    if (!problem)
      continue;
    problem->wholeBackward = seed % 3 == 0;
    problem->costs.bandwidth = 2;
    for (StageCosts &stage : problem->costs.stages) {
      stage.message = seed % 2 == 0 ? 0.25 : 0;
      stage.gathered = stage.gather = seed % 7 == 0 ? 0.5 : 0;
    }
    makeMemoryScarce(*problem, seed);
    const Tuned result = tuned(*problem, 100);
    const Figures figures = figuresUnder(problem->costs, *result.source.schedule());
    EXPECT_EQ(result.source.shape(), problem->shape);
    EXPECT_EQ(result.value, figures.makespan());
    EXPECT_TRUE(problem->isWithinLimits(figures));
    EXPECT_LE(result.lowerBound, result.value);
    EXPECT_TRUE(problem->mayOffload || countOf(Pass::Offload, result) == 0);
    EXPECT_TRUE(problem->mayRecompute || countOf(Pass::Recompute, result) == 0);
    EXPECT_TRUE(!problem->wholeBackward || countOf(Pass::Input, result) == 0);
  }
}

TEST(Tune, ImprovesOnTheLibrarysCopiesAndSlices) {
  for (const char *name : {"chimera", "dualpipe", "seq-1f1b"}) {
    const Source source = sourceNamed(name, {4, 8});
    const Costs costs = costsFor(source, R"({"backward_input": 1.5, "latency": 0.2})");
    const Figures known = valueOf(simulate(source, costs));
    EXPECT_LT(tuned({source.shape(), costs, known.peakMemory()}, 2000).value, known.makespan())
        << name;
  }
}

TEST(Tune, BeatsThePeerAndHalvesItsGap) {
  SKIP_WITHOUT_SHARED_DATA();
  double gap = 0;
  double peerGap = 0;
  for (const bench::ReferenceCase &each : casesIn("cases")) {
    const Shape &shape = each.problem.shape;
    const Tuned result = tuned(each.problem, 1'000'000 / (shape.stages() * shape.microbatches));
    EXPECT_THAT(result.value, isAtMost(each.peerMakespan)) << each.name;
    gap += result.value / each.lowerBound - 1;
    peerGap += each.peerMakespan / each.lowerBound - 1;
  }
  EXPECT_LE(gap, peerGap / 2);
}

TEST(Tune, StopsAtTheBound) {
  const Tuned result = tuned(problemOf(Placement::V, 4, 16, "{}", 7), 1'000'000);
  EXPECT_TRUE(result.isOptimal());
  EXPECT_EQ(result.lowerBound, result.value);
  EXPECT_LT(result.iterations, 100'000);
}

TEST(Tune, OneMicrobatchInFlightIsEnough) {
  const std::string costs = R"({"activation": 0.1, "retained": 5, "static": [0, 0.1, 0, 0]})";
  EXPECT_THAT(tuned(problemOf(Placement::V, 2, 5, costs, 0.3), 100).figures.peakMemory(),
              isAbout(0.3));

  const Diagnostic refusal = refusalOf(problemOf(Placement::V, 2, 5, costs, 0.29));
  EXPECT_EQ(refusal.code, Code::Memory);
  EXPECT_EQ(refusal.rank, 1);
  EXPECT_THAT(refusal.message, testing::EndsWith("the least that would do is 0.3"));
}

TEST(Tune, TheLeastMemoryCountsBuffersAndDoes) {
  TuningProblem problem = problemOf(Placement::Loop, 3, 6, R"({"message": 0.37})", 2);
  problem.memoryLimit =
      std::stod(llvm::StringRef(refusalOf(problem).message).rsplit(' ').second.str());
  EXPECT_GT(problem.memoryLimit, 2);
  EXPECT_TRUE(fitsWithin(tuned(problem, 100).figures.peakMemory(), problem.memoryLimit));
}

TEST(Tune, MixesWholeAndSplitBackwards) {
  const std::string split = R"("backward_input": 1, "backward_weight": 1)";
  const Tuned mixed =
      tuned(problemOf(Placement::Linear, 4, 16, "{" + split + R"(, "backward": 1.6})", 4), 2000);
  EXPECT_THAT(csvOf(mixed), testing::AllOf(HasSubstr("3B"), HasSubstr("3I")));
  EXPECT_LT(mixed.value, (16 + 3) * 2.6); // 1F1B: all whole.
  EXPECT_LT(mixed.value, 16 * 3);         // The work alone, were all split.
}

TEST(Tune, MakesTheBackwardsOfAGivenStartWhole) {
  TuningProblem problem = problemOf(Placement::V, 4, 12, "{}", 3);
  TuningOptions options = passes(0);
  options.starts = {tuned(problem, 200).source};
  ASSERT_TRUE(splitsABackward(*options.starts.front().schedule()));
  problem.wholeBackward = true;
  const Tuned result = llvm::cantFail(tune(problem, options));
  EXPECT_FALSE(splitsABackward(*result.source.schedule()));
  EXPECT_LT(result.value, tuned(problem, 0).value);
}

TEST(Tune, WholeBackwardsOweNothingToTheCostsOfTheHalves) {
  const auto tunedWith = [](const std::string &halves) {
    TuningProblem problem = problemOf(Placement::V, 3, 9, R"({"backward": 2, )" + halves + "}", 4);
    problem.wholeBackward = true;
    const Tuned result = tuned(problem, 300);
    return std::pair(csvOf(result), result.lowerBound);
  };
  EXPECT_EQ(tunedWith(R"("backward_input": 0.1, "backward_weight": 0.1, "retained": 0)"),
            tunedWith(R"("backward_input": 7, "backward_weight": 9, "retained": 3)"));
}

TEST(Tune, TheSpanIsAnObjectiveOfItsOwn) {
  TuningProblem problem = problemOf(Placement::Linear, 4, 12, "{}", 7);
  const Tuned forMakespan = tuned(problem, 2000);
  problem.objective = Objective::Span;
  const Tuned forSpan = tuned(problem, 2000);
  EXPECT_THAT(forSpan.figures.span(), isAbout(3 * 12));
  EXPECT_TRUE(forSpan.isOptimal());
  EXPECT_LT(forSpan.value, forMakespan.value);
}

TEST(Tune, KnowingTheLinksBeatsIgnoringThem) {
  const TuningProblem real =
      problemOf(Placement::V, 4, 16, R"({"message": 0.01, "bandwidth": 0.02})", 10.5);
  const Tuned blind = tuned(problemOf(Placement::V, 4, 16, "{}", 10.5), 2000);
  EXPECT_LT(tuned(real, 2000).value, figuresUnder(real.costs, *blind.source.schedule()).makespan());
}

TEST(Tune, ChoosesThePlacementThatBalancesTheRanks) {
  for (const auto &[forwards, choice] : {std::pair("[1, 2, 3, 4]", 1U), {"[1, 4, 4, 1]", 0U}}) {
    const std::string costs = text("{{\"forward\": {0}}", forwards);
    const std::vector choices = {problemOf(Placement::Loop, 2, 12, costs),
                                 problemOf(Placement::V, 2, 12, costs)};
    const Tuned result = llvm::cantFail(tuneBestOf(choices, passes(500)));
    EXPECT_EQ(result.choice, choice);
    EXPECT_EQ(result.source.shape(), choices[choice].shape);
  }
}

TEST(Tune, ASeedAndIterationsRepeatOnAnyNumberOfThreads) {
  for (const double limit : {5, 8}) { // The first stays above its bound, and the second meets it.
    const TuningProblem problem = problemOf(Placement::V, 5, 15, R"({"forward": 0.9})", limit);
    for (const int threads : {1, 3}) {
      TuningOptions options = passes(400);
      options.threads = threads;
      const std::string first = csvOf(llvm::cantFail(tune(problem, options)));
      EXPECT_EQ(csvOf(llvm::cantFail(tune(problem, options))), first);
      options.seed = 1;
      EXPECT_NE(csvOf(llvm::cantFail(tune(problem, options))), first);
    }
  }
}

TEST(Tune, AStopFromTheProgressReportEndsAnEndlessSearch) {
  std::atomic<bool> stop = false;
  double reported = 0;
  const auto onProgress = [&](const TuningProgress &progress) {
    reported = progress.value;
    stop = true;
  };
  const Tuned result = llvm::cantFail(
      tune(problemOf(Placement::V, 8, 32, "{}", 5),
           {.seconds = Costs::unlimited, .threads = 2, .stop = &stop, .onProgress = onProgress}));
  EXPECT_LE(result.value, reported);
}

TEST(Tune, KeepsAGivenStart) {
  const TuningProblem problem = problemOf(Placement::V, 4, 12, "{}", 3);
  const Tuned earlier = tuned(problem, 200);
  TuningOptions options = passes(0);
  options.starts = {earlier.source};
  EXPECT_EQ(llvm::cantFail(tune(problem, options)).value, earlier.value);
  EXPECT_GT(tuned(problem, 0).value, earlier.value);
}

TEST(Tune, ALargePipelineComesCloseToItsBound) {
  TuningProblem problem = problemOf(Placement::V, 64, 512, R"({"latency": 0.05})", 128);
  problem.costs.stages.back().forward = 1.5;
  const Tuned result = tuned(problem, 40);
  EXPECT_LT(result.value, 1.03 * result.lowerBound);
}

TEST(Tune, RefusesWhatItCannotTake) {
  TuningProblem problem = problemOf(Placement::Linear, 2, 4);
  EXPECT_EQ(refusalOf(problem, {.threads = 0}).code, Code::Usage);
  EXPECT_EQ(refusalOf(problem, {.iterations = -1}).code, Code::Usage);
  EXPECT_EQ(refusalOf(problemOf(Placement::Linear, 2, 1'000'000)).code, Code::Limit);
  problem.costs = Costs(3);
  EXPECT_EQ(refusalOf(problem).message, "the costs are for 3 stages, but there are 2");
  problem.shape.ranks = 3;
  EXPECT_THAT(refusalOf(problem).message, HasSubstr("a stage on every rank"));
}

} // namespace
} // namespace schedc::test

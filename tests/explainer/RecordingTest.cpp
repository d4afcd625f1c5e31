#include "explainer/Recording.h"

#include "explainer/RecoverCosts.h"
#include "simulator/IdleTime.h"
#include "tests/explainer/FakeTraces.h"

namespace schedc::test {
namespace {

constexpr double millisecond = 1e-3;
/// What the calls on the fake host add to a step, at most.
constexpr double overhead = 0.3 * millisecond;

Recording recordingIn(llvm::ArrayRef<std::string> paths, std::optional<int64_t> step = {}) {
  Warnings ignored;
  std::optional<Recording> recording = valueOf(readRecording(paths, step, ignored));
  if (!recording)
    throw std::runtime_error("this is no trace");
  return std::move(*recording);
}

Recording recordingOf(const FakeJob &job) {
  const ScratchFolder folder;
  return recordingIn(writeTraces(job, folder));
}

std::string refusalOf(llvm::ArrayRef<std::string> paths) {
  Warnings ignored;
  return verdictOf(readRecording(paths, {}, ignored));
}

/// "fill_and_drain 90, host 12" in milliseconds, having checked that the parts add up on every
/// rank.
std::string idleTimeOn(int rank, const Recording &recording) {
  const TimedStep &step = recording.step.timed;
  const std::vector<TimeByCause> idle = idleTimeOf(step);
  for (const auto &[own, parts] : llvm::enumerate(idle))
    EXPECT_NEAR(parts.total(), step.length() - step.busy(own), 1e-8);
  std::string words;
  for (const CauseInWords &cause : causes)
    if (const double time = std::round(idle[rank][cause.cause] / millisecond); time != 0)
      words += text("{0}{1} {2}", words.empty() ? "" : ", ", cause.key, number(time));
  return words;
}

/// Each way of labelling, on the host and on a device.
class Traces : public testing::TestWithParam<std::tuple<std::string, bool>> {
protected:
  FakeJob job{.schedule = std::get<0>(GetParam()), .onDevice = std::get<1>(GetParam())};

  /// DualPipeV idles a little longer than it takes to fill and drain, where W is short.
  std::string ownIdleTime() const {
    return job.schedule == "dualpipe-v" ? "fill_and_drain 90, order 5" : "fill_and_drain [0-9]+";
  }

  /// By how many milliseconds `job` takes longer than one with nothing planted.
  double addedTime(const Recording &recording) const {
    const Recording plain = recordingOf({.schedule = job.schedule, .onDevice = job.onDevice});
    return (recording.step.timed.length() - plain.step.timed.length()) / millisecond;
  }

  /// On the first rank, all of the added time must go to `cause`.
  void expectBlamed(Cause cause) const {
    const Recording recording = recordingOf(job);
    const double added = addedTime(recording);
    EXPECT_GE(added, 4);
    EXPECT_NEAR(idleTimeOf(recording.step.timed)[0][cause] / millisecond, added, 0.5)
        << idleTimeOn(0, recording);
  }
};

TEST_P(Traces, GiveTheScheduleAndTheCosts) {
  job.forward = {10, 14, 8, 21};
  job.latency = 0.5;
  job.tensors = 2;
  for (const bool marksSteps : {true, false}) {
    job.marksSteps = marksSteps;
    const Recording recording = recordingOf(job);
    EXPECT_EQ(rowsOf(*recording.step.schedule), rowsOf(sourceNamed(job.schedule, {4, 8})));
    EXPECT_EQ(recording.stepLengths.size(), 2U);
    EXPECT_EQ(recording.hasDeviceTimes, job.onDevice);
    const Costs costs = recoverCosts(recording.step.timed);
    for (const auto &[number, stage] : llvm::enumerate(costs.stages)) {
      const double forward = job.forward[number % 4] * millisecond;
      EXPECT_NEAR(stage.forward, forward, forward / 1000);
      EXPECT_NEAR(stage.backward, 2 * forward, forward / 1000);
    }
    EXPECT_NEAR(costs.latency, 0.5 * millisecond, 0.01 * millisecond);
  }
}

TEST_P(Traces, OfEqualStagesOnlyFillAndDrain) {
  const Recording recording = recordingOf(job);
  const Source source = sourceNamed(job.schedule, {4, 8});
  const double makespan = valueOf(simulate(source, recoverCosts(recording.step.timed))).makespan();
  EXPECT_THAT(idleTimeOn(2, recording), testing::MatchesRegex(ownIdleTime()));
  // The halves of an overlapped cell run in turn here, so the first need not wait for the second's
  // input.
  if (job.schedule == "dualpipe-v")
    EXPECT_LE(recording.step.timed.length(), makespan + overhead);
  else
    EXPECT_NEAR(recording.step.timed.length(), makespan, overhead);
}

TEST_P(Traces, ShowUnequalStages) {
  job.forward = {10, 30, 10, 10};
  const std::vector<TimeByCause> idle = idleTimeOf(recordingOf(job).step.timed);
  EXPECT_EQ(std::ranges::max(idle[3].times), idle[3][Cause::UnequalStages]);
}

TEST_P(Traces, ShowSlowTransfers) {
  job.latency = 4;
  expectBlamed(Cause::Transfers);
}

TEST_P(Traces, ShowACollective) {
  job.collective = 6;
  expectBlamed(Cause::Collectives);
  job.isAllToAll = true;
  expectBlamed(Cause::Collectives);
}

TEST_P(Traces, ShowASlowHost) {
  job.hostDelay = 6;
  expectBlamed(Cause::Host);
}

TEST_P(Traces, ShowSlowLoading) {
  job.loading = 40;
  expectBlamed(Cause::Host);
  job.marksSteps = false;
  expectBlamed(Cause::Host);
}

TEST_P(Traces, ShowAStraggler) {
  job.pause = 70;
  expectBlamed(Cause::Straggler);
}

TEST_P(Traces, CountTheOptimizerAsWork) {
  const Recording plain = recordingOf(job);
  job.optimizer = 25;
  const Recording recording = recordingOf(job);
  EXPECT_NEAR(addedTime(recording), 25, 0.1);
  EXPECT_EQ(idleTimeOn(1, recording), idleTimeOn(1, plain));
}

TEST_P(Traces, BlameAnUnequalOptimizerOnTheStages) {
  job.firstOptimizer = 40;
  EXPECT_THAT(idleTimeOn(2, recordingOf(job)), HasSubstr("unequal_stages"));
  const Recording plain = recordingOf({.schedule = job.schedule, .onDevice = job.onDevice});
  EXPECT_NEAR(idleTimeOf(recordingOf(job).step.timed)[2][Cause::Order],
              idleTimeOf(plain.step.timed)[2][Cause::Order], overhead);
}

TEST_P(Traces, CountTheLossAndAClosingCollectiveInTheForward) {
  job.loss = 20;
  job.closingCollective = 3;
  const Costs costs = recoverCosts(recordingOf(job).step.timed);
  EXPECT_NEAR(costs.stages.back().forward, 30 * millisecond, overhead);
  EXPECT_NEAR(costs.stages[1].forward, 13 * millisecond, overhead);
}

TEST_P(Traces, KeepTheirClocksIfWorkComesBeforeTheWaitForAnInput) {
  job.unpacking = 3;
  job.latency = 0.5;
  EXPECT_THAT(recordingOf(job).step.clockOffsets, testing::Each(0));
}

TEST_P(Traces, LeaveEvaluationsOut) {
  const Recording plain = recordingOf(job);
  job.evaluates = true;
  const Recording recording = recordingOf(job);
  EXPECT_THAT(recording.stepLengths,
              ElementsAre(testing::DoubleNear(plain.step.timed.length(), overhead),
                          testing::DoubleNear(plain.step.timed.length(), overhead)));
}

TEST_P(Traces, AreAlignedAcrossHosts) {
  job.forward = {10, 14, 8, 21};
  job.latency = 1;
  const Recording together = recordingOf(job);
  for (const double skew : {-700.0, 0.3, 3'600'000.0}) {
    job.clockSkew = skew;
    const Recording apart = recordingOf(job);
    EXPECT_NEAR(apart.step.clockOffsets[3], 3 * skew * millisecond, 0.05 * millisecond);
    EXPECT_EQ(idleTimeOn(0, apart), idleTimeOn(0, together));
  }
}

TEST_P(Traces, OfReplicasShowADeviceThatIsAlwaysSlow) {
  const ScratchFolder folder;
  job.pipelines = 2;
  const std::vector<std::string> quick = writeTraces(job, folder);
  job.pipeline = 1;
  const Shape shape = sourceNamed(job.schedule, {4, 8}).shape();
  job.forward.clear();
  for (const int rank : shape.rankOfStage)
    job.forward.push_back(rank == 2 ? 20 : 10);
  writeTraces(job, folder);
  const Recording recording = recordingIn({folder.path()});
  EXPECT_EQ(recording.pipelines, 2);
  EXPECT_THAT(recording.ranks, ElementsAre(1, 3, 5, 7));
  EXPECT_THAT(idleTimeOn(0, recording),
              testing::MatchesRegex(ownIdleTime() + ", straggler [0-9]+"));
  EXPECT_THAT(recordingIn(quick).ranks, ElementsAre(0, 2, 4, 6));
}

TEST_P(Traces, WithoutOneRankNameIt) {
  const ScratchFolder folder;
  const std::vector<std::string> all = writeTraces(job, folder);
  for (int rank = 0; rank < 4; ++rank) {
    std::vector<std::string> others = all;
    others.erase(others.begin() + rank);
    EXPECT_THAT(
        refusalOf(others),
        testing::AllOf(StartsWith(text("malformed: the trace of rank {0} is missing: ", rank)),
                       HasSubstr("record every rank")));
  }
  EXPECT_THAT(refusalOf({all[1]}),
              StartsWith("malformed: the traces of ranks 0, 2, 3 are missing"));
}

INSTANTIATE_TEST_SUITE_P(PyTorch, Traces,
                         testing::Combine(testing::Values("1f1b", "gpipe", "interleaved-1f1b",
                                                          "zbv", "dualpipe-v"),
                                          testing::Bool()),
                         [](const auto &info) {
                           std::string name = std::get<0>(info.param);
                           std::ranges::replace(name, '-', '_');
                           return name + (std::get<1>(info.param) ? "_device" : "_host");
                         });

TEST(Recording, InfersAnySizeOf1F1B) {
  for (int ranks = 2; ranks <= 5; ++ranks)
    for (int microbatches = ranks; microbatches <= ranks + 2; ++microbatches)
      for (int steps = 1; steps <= 2; ++steps)
        EXPECT_EQ(rowsOf(*recordingOf({.ranks = ranks,
                                       .microbatches = microbatches,
                                       .steps = steps,
                                       .marksSteps = false})
                              .step.schedule),
                  rowsOf(sourceNamed("1f1b", {ranks, microbatches})));
}

TEST(Recording, KeepsTheCopiesOfAStage) {
  EXPECT_EQ(recordingOf({.schedule = "dualpipe"}).step.schedule->shape,
            sourceNamed("dualpipe", {4, 8}).shape());
}

TEST(Recording, TakesOnlyTheStepsThatAllRanksShow) {
  const ScratchFolder shorter;
  const ScratchFolder longer;
  std::vector<std::string> paths = writeTraces({.steps = 3}, longer);
  paths[2] = writeTraces({.steps = 2}, shorter)[2];
  EXPECT_EQ(recordingIn(paths, 1).stepLengths.size(), 2U);
  Warnings ignored;
  EXPECT_EQ(verdictOf(readRecording(paths, 2, ignored)),
            "usage: there is no step 2: the traces hold 2 whole steps, counted from 0");
}

TEST(Recording, RefusesTracesThatDoNotBelongTogether) {
  const ScratchFolder one;
  const ScratchFolder other;
  std::vector<std::string> paths = writeTraces({.schedule = "zbv"}, one);
  paths[1] = writeTraces({.schedule = "zbv", .microbatches = 12}, other)[1];
  EXPECT_THAT(refusalOf(paths), HasSubstr("the traces hold no whole step"));
  paths[1] = writeTraces({}, other)[1];
  EXPECT_THAT(refusalOf(paths), HasSubstr("are not of one run"));
  paths[1] = paths[0];
  EXPECT_THAT(refusalOf(paths), HasSubstr("are both traces of rank 0"));
}

TEST(Recording, WithNoPipelineSaysWhatToRecord) {
  const ScratchFolder folder;
  for (const char *events :
       {"", R"({"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": 1, "dur": 2})"})
    EXPECT_THAT(refusalOf({folder.write("plain.json", text(R"({{"traceEvents": [{0}]})", events))}),
                testing::AllOf(HasSubstr("shows no whole step of a pipeline"),
                               HasSubstr("schedule.step()")));
}

TEST(Recording, WarnsOfAGpuJobWithNoKernels) {
  const ScratchFolder folder;
  const std::vector<std::string> paths = writeTraces({}, folder);
  std::string first = readAll(paths[0]);
  folder.write("rank-0.json", first.replace(first.find(R"("gloo")"), 6, R"("nccl")"));
  Warnings warnings;
  EXPECT_EQ(verdictOf(readRecording(paths, {}, warnings)), "ok");
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_THAT(summaryOf(warnings[0]), HasSubstr("ProfilerActivity.CUDA"));
}

TEST(Recording, RefusesKernelsInSomeTracesOnly) {
  const ScratchFolder one;
  const ScratchFolder other;
  std::vector<std::string> paths = writeTraces({.onDevice = true}, one);
  paths[1] = writeTraces({}, other)[1];
  EXPECT_THAT(refusalOf(paths), HasSubstr("has no kernels, but other traces do"));
}

TEST(Recording, SurvivesEventsOfAnyLength) {
  const ScratchFolder folder;
  const std::vector<std::string> paths =
      writeTraces({.ranks = 2, .microbatches = 2, .onDevice = true, .steps = 1}, folder);
  for (const char *name : {"rank-0.json", "rank-1.json"}) {
    const std::string whole = readAll(folder.path(name));
    for (size_t at = whole.find(R"("dur":)"); at != std::string::npos;
         at = whole.find(R"("dur":)", at + 1)) {
      folder.write(name, std::string(whole).insert(at + 6, "90"));
      EXPECT_THAT(refusalOf(paths), testing::AnyOf("ok", StartsWith("malformed")));
    }
    folder.write(name, whole);
  }
}

TEST(Recording, RefusesBrokenFilesWithTheirPlace) {
  const ScratchFolder folder;
  const auto refusal = [&](const std::string &bytes) {
    return refusalOf({folder.write("t.json", bytes)});
  };
  EXPECT_THAT(refusal(R"({"traceEvents": [{"ph": "X", "na)"), HasSubstr("ends in the middle"));
  EXPECT_THAT(refusal(R"({"traceEvents": [{"ph" "X"}]})"), HasSubstr("is not JSON at byte 2"));
  EXPECT_THAT(refusal(R"({"traceEvents": )" + repeated("[", 100'000)), StartsWith("limit"));
}

} // namespace
} // namespace schedc::test

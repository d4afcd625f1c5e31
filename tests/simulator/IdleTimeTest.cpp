#include "simulator/IdleTime.h"

#include "dsl/Library.h"
#include "tests/support/Schedules.h"

#include <random>

namespace schedc::test {
namespace {

std::vector<TimeByCause> idleTimeOf(const Source &source, std::string costs = "{}") {
  return idleTimeOf(valueOf(timelineOf(source, costsFor(source, std::move(costs)))));
}

/// "fill_and_drain 9, transfers 2": the causes that have any time.
std::string wordsFor(const TimeByCause &idle) {
  std::string words;
  for (const CauseInWords &cause : causes)
    if (idle[cause.cause] != 0)
      words +=
          text("{0}{1} {2}", words.empty() ? "" : ", ", cause.key, number(idle[cause.cause], 6));
  return words;
}

TEST(IdleTime, EqualStagesOnlyFillAndDrain) {
  for (const char *name : {"1f1b", "gpipe", "interleaved-1f1b", "looped-bfs"})
    for (const TimeByCause &idle : idleTimeOf(sourceNamed(name, {4, 8})))
      EXPECT_EQ(wordsFor(idle), "fill_and_drain 9") << name;
  EXPECT_EQ(wordsFor(idleTimeOf(sourceNamed("forward-only", {4, 8}))[2]), "fill_and_drain 3");
  EXPECT_EQ(wordsFor(idleTimeOf(sourceNamed("looped-bfs", {4, 1}))[2]), "fill_and_drain 18");
}

TEST(IdleTime, OtherRanksWaitForASlowStage) {
  const auto idle = idleTimeOf(sourceNamed("1f1b", {4, 8}),
                               R"({"forward": [1, 1, 1, 2], "backward": [2, 2, 2, 4]})");
  // The step takes 9 + 8 x 6. With four stages of 3.75, a rank would idle for 3 x 3.75.
  EXPECT_EQ(wordsFor(idle[0]), "fill_and_drain 11.25, unequal_stages 21.75");
  EXPECT_EQ(wordsFor(idle[3]), "fill_and_drain 9");
}

TEST(IdleTime, AnOrderWithNoWarmUpIsToBlame) {
  const Source serial =
      valueOf(readSched("place linear rank r { repeat microbatches { F B } }", {4, 8}));
  for (const TimeByCause &idle : idleTimeOf(serial))
    EXPECT_EQ(wordsFor(idle), "fill_and_drain 9, order 63");
}

TEST(IdleTime, APoorOrderOfTheWarmUpIsNoFilling) {
  const Source crossed = valueOf(readCsv("0F0,0F1,0F2,0B0,0B1,0B2\n1F0,1F1,1F2,1B2,1B1,1B0"));
  EXPECT_EQ(wordsFor(idleTimeOf(crossed)[0]), "fill_and_drain 3, order 4");
}

TEST(IdleTime, LatencyBandwidthAndCopiesAreTransfers) {
  const Source gpipe = sourceNamed("gpipe", {4, 8});
  EXPECT_EQ(wordsFor(idleTimeOf(gpipe, R"({"latency": 0.5})")[1]), "fill_and_drain 9, transfers 3");
  EXPECT_EQ(wordsFor(idleTimeOf(gpipe, R"({"message": 1, "bandwidth": 4})")[1]),
            "fill_and_drain 9, transfers 1.5");
  const Source offloading =
      valueOf(readSched("version 2 place linear rank r { F O D L B }", {1, 1}));
  EXPECT_EQ(wordsFor(idleTimeOf(offloading, R"({"host_bandwidth": 0.5})")[0]), "transfers 4");
}

TEST(IdleTime, GathersAndReducesAreCollectives) {
  EXPECT_EQ(wordsFor(idleTimeOf(sourceNamed("1f1b", {4, 8}), R"({"gather": 2, "reduce": 5})")[1]),
            "fill_and_drain 9, collectives 7");
}

TEST(IdleTime, OneSlowMicrobatchOnOneStageIsAStraggler) {
  const auto idle =
      idleTimeOf(sourceNamed("1f1b", {2, 4}), R"({"time_scale": [[1, 1, 1, 1], [1, 3, 1, 1]]})");
  EXPECT_EQ(wordsFor(idle[0]), "fill_and_drain 3, straggler 6");
  EXPECT_EQ(wordsFor(idle[1]), "fill_and_drain 3");
}

TEST(IdleTime, WhatNothingAccountsForInAMeasurementIsTheHosts) {
  const Source source = sourceNamed("1f1b", {2, 4});
  Timeline timeline = valueOf(timelineOf(source, Costs(2)));
  // The last action starts late, although its input has arrived.
  timeline.times[0].back() = {timeline.times[0].back().start + 5, timeline.times[0].back().end + 5};
  const TimedStep step = timedStepOf(timeline, /*isMeasured=*/true);
  EXPECT_EQ(wordsFor(idleTimeOf(step)[1]), "fill_and_drain 3, host 5");
  EXPECT_EQ(lengthWithout(step, Cause::Host), 15);
  EXPECT_EQ(lengthWithout(step, Cause::Transfers), 20);
}

TEST(IdleTime, PartsAddUpForTheLibraryUnderRandomCosts) {
  std::mt19937 random(7);
  const auto between = [&](double least, double most) {
    return std::uniform_real_distribution(least, most)(random);
  };
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    const Source source = sourceNear(entry.name, 4, 8);
    Costs costs(source.shape().stages());
    for (StageCosts &stage : costs.stages)
      stage = {.forward = between(1, 2),
               .backwardInput = between(1, 2),
               .backward = between(2, 4),
               .message = between(0, 1),
               .gather = between(0, 2),
               .reduce = between(0, 2)};
    costs.latency = between(0, 0.5);
    costs.bandwidth = costs.hostBandwidth = 2;
    std::generate_n(std::back_inserter(costs.timeScale.rows.emplace_back()),
                    source.shape().microbatches, [&] { return between(0.5, 2); });

    const Timeline timeline = valueOf(timelineOf(source, costs));
    const Figures figures = figuresOf(timeline);
    const TimedStep step = timedStepOf(timeline, /*isMeasured=*/false);
    // With nothing to take away, the replay is the simulation.
    EXPECT_NEAR(lengthWithout(step, Cause::Host), figures.makespan(), 1e-9) << entry.name.str();
    for (const auto &[idle, rank] : llvm::zip(idleTimeOf(step), figures.ranks)) {
      EXPECT_THAT(idle.times, testing::Each(testing::Ge(0)));
      EXPECT_EQ(idle[Cause::Host], 0);
      EXPECT_NEAR(idle.total(), rank.idleWithin(figures.makespan()), 1e-9);
    }
  }
}

} // namespace
} // namespace schedc::test

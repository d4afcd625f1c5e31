// What gathered weights and collectives cost.

#include "compiler/lowering/Lower.h"
#include "simulator/Simulate.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

Figures figuresUnder(const Source &source, const std::string &costs) {
  return valueOf(simulate(source, costsFor(source, costs)));
}

TEST(Collectives, AScheduleThatWritesNoneGetsThoseThatItsCostsPrice) {
  const Source source = sourceNamed("1f1b", {2, 2});
  EXPECT_EQ(figuresUnder(source, "{}").makespan(), 9);
  EXPECT_EQ(figuresUnder(source, R"({"gathered": 10})").peakMemory(), 12);
  EXPECT_EQ(figuresUnder(source, R"({"gather": 4})").makespan(), 13);
  EXPECT_EQ(figuresUnder(source, R"({"gather": [0, 0.5]})").makespan(), 9);
  EXPECT_EQ(figuresUnder(source, R"({"reduce": [1, 5]})").makespan(), 12);
  EXPECT_EQ(figuresUnder(source, R"({"reduce": 1})").ranks[0].busy, 6);
}

TEST(Collectives, ThoseThatAreWrittenCountWhereTheyStand) {
  const Source source =
      valueOf(readCsv("0UNSHARD,0F0,0RESHARD,1UNSHARD,1F0,0UNSHARD,1B0,1REDUCE_GRAD,"
                      "1RESHARD,0B0,0REDUCE_GRAD,0RESHARD"));
  // The second gather of stage 0 runs beside 1B0, and 0B0 waits for the rest of it.
  EXPECT_EQ(figuresUnder(source, R"({"gather": 3})").makespan(), 3 + 1 + 3 + 1 + 3 + 2);
  const Costs costs = costsFor(source, R"({"gathered": [10, 20]})");
  EXPECT_EQ(verdictOf(valueOf(memoryModelOf(source, costs)).checkWithin(25)),
            "memory 1:45: rank 0 needs 32 at 1B0 (line 1, cell 7), but the memory limit is 25\n"
            "alive: 1 x 1 of activations in stage 0, microbatch 0\n"
            "alive: 1 x 1 of activations in stage 1, microbatch 0\n"
            "alive: 10 of gathered weights in stage 0\n"
            "alive: 20 of gathered weights in stage 1\n"
            "the least limit that this schedule fits is 32");
}

TEST(Collectives, WritingOneKindDoesNotHideTheOther) {
  for (const char *row : {"0F0,0B0", "0F0,0B0,0REDUCE_GRAD", "0UNSHARD,0F0,0B0,0RESHARD"}) {
    const Figures figures =
        figuresUnder(valueOf(readCsv(row)), R"({"gathered": 5, "gather": 1, "reduce": 2})");
    EXPECT_EQ(figures.peakMemory(), 6) << row;
    EXPECT_EQ(figures.makespan(), 6) << row;
  }
}

TEST(Collectives, TheProofCountsAsManyGatheredStagesAsTheRuntimeKeeps) {
  const Source source = sourceNamed("looped-bfs", {1, 1, 4});
  const Costs costs = costsFor(source, R"({"activation": 0, "gathered": 10})");
  const auto verdictWith = [&](int gathered) {
    return verdictOf(lowerForRuntime(source, costs, {{.shard = true}, 20, gathered}));
  };
  EXPECT_EQ(verdictWith(2), "ok");
  EXPECT_THAT(verdictWith(3), StartsWith("memory"));
}

} // namespace
} // namespace schedc::test

#include "simulator/Simulate.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

std::vector<double> peaksOf(const Source &source, const std::string &json) {
  const Costs costs = costsFor(source, json);
  return valueOf(memoryModelOf(source, costs)).peaks();
}

std::vector<double> peaksOf(const std::string &csv, const std::string &json) {
  return peaksOf(valueOf(readCsv(csv)), json);
}

std::string checkWithin(double limit, const std::string &csv, const std::string &json = "{}") {
  const Source source = valueOf(readCsv(csv));
  const Costs costs = costsFor(source, json);
  return verdictOf(valueOf(memoryModelOf(source, costs)).checkWithin(limit));
}

TEST(Memory, ABackwardFreesWhatItsForwardTook) {
  EXPECT_THAT(peaksOf("0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1", R"({"activation": [3, 5]})"),
              ElementsAre(6, 5));
}

TEST(Memory, AnIKeepsTheRetainedPartUntilItsW) {
  const std::string csv = "0F0,0I0,0F1,0I1,0W0,0W1";
  EXPECT_THAT(peaksOf(csv, R"({"activation": 4})"), ElementsAre(8));
  EXPECT_THAT(peaksOf(csv, R"({"activation": 4, "retained": 1})"), ElementsAre(5));
  EXPECT_THAT(peaksOf(csv, R"({"activation": 4, "retained": 6})"), ElementsAre(12));
}

TEST(Memory, AnOverlappedCellTakesBeforeItFrees) {
  EXPECT_THAT(peaksOf("0F0,0B0,0F1,0B1", "{}"), ElementsAre(1));
  EXPECT_THAT(peaksOf("0F0,(0B0;0F1)OVERLAP_F_B,0B1", "{}"), ElementsAre(2));
}

TEST(Memory, InferenceHoldsOnlyTheStaticPartOfEachStage) {
  EXPECT_THAT(peaksOf("0F0,0F1,2F0,2F1\n1F0,1F1", R"({"static": [10, 20, 40]})"),
              ElementsAre(50, 20));
}

TEST(Memory, MessageBuffersCountAtBothEnds) {
  EXPECT_THAT(peaksOf("0F0\n1F0", R"({"message": [7, 1000]})"), ElementsAre(7, 7));
  EXPECT_THAT(peaksOf("0F0,1F0", R"({"message": 7})"), ElementsAre(0));
}

TEST(Memory, OneForwardOneBackwardNeedsNoMoreForALargerBatch) {
  const std::string costs = R"({"message": 0.5, "bandwidth": 2})";
  EXPECT_EQ(peaksOf(sourceNamed("1f1b", {4, 8}), costs),
            peaksOf(sourceNamed("1f1b", {4, 64}), costs));
}

TEST(MemoryLimit, IsMetExactlyThoughDecimalsRound) {
  const std::string csv = "0F0,0F1,0F2,0B0,0B1,0B2";
  EXPECT_EQ(checkWithin(0.3, csv, R"({"activation": 0.1})"), "ok");
  EXPECT_THAT(checkWithin(0.2999999, csv, R"({"activation": 0.1})"), StartsWith("memory 1:9"));
}

TEST(MemoryLimit, NamesTheCellAndWhatIsAlive) {
  EXPECT_EQ(checkWithin(22, "0F0,0I0,0F1,0F2,0F3,0F4,0W0,0B1,0B2,0B3,0B4",
                        R"({"activation": 4, "retained": 1, "static": 10})"),
            "memory 1:17: rank 0 needs 23 at 0F3 (line 1, cell 5), but the memory limit is 22\n"
            "alive: 3 x 4 of activations in stage 0, microbatches 1-3\n"
            "alive: 1 x 1 retained for W by stage 0, microbatch 0\n"
            "alive: 10 of static memory\n"
            "the least limit that this schedule fits is 27");
}

TEST(MemoryLimit, BlamesTheForwardOfAnOverlappedCell) {
  EXPECT_THAT(checkWithin(1, "0F0,(0B0;0F1)OVERLAP_F_B,0B1"),
              StartsWith("memory 1:10: rank 0 needs 2 at 0B0|0F1 (line 1, cell 2)"));
}

TEST(MemoryLimit, CanBePassedByBuffersAlone) {
  EXPECT_THAT(checkWithin(5, "0F0\n1F0", R"({"message": 7})"),
              HasSubstr("limit is 5\nalive: 7 of message buffers\n"));
}

} // namespace
} // namespace schedc::test

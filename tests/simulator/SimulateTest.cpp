// Times small enough to work out by hand.

#include "simulator/Simulate.h"
#include "simulator/Compare.h"
#include "simulator/CriticalPath.h"
#include "simulator/Stall.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

Figures figuresFor(const std::string &csv, const std::string &costs = "{}") {
  const Source source = valueOf(readCsv(csv));
  return valueOf(simulate(source, costsFor(source, costs)));
}

double makespanOf(const std::string &csv, const std::string &costs = "{}") {
  return figuresFor(csv, costs).makespan();
}

const std::string twoRanks = "0F0,0B0\n1F0,1B0";
/// Rank 0 sends microbatch 0 only once it has made microbatch 1 too.
const std::string sendsInTheWrongOrder = "0F0,0F1,0SEND_F1,0SEND_F0\n1RECV_F1,1RECV_F0,1F0,1F1";

TEST(Simulate, EachPassTakesItsStagesTime) {
  const std::string costs = R"({"forward": [1, 2], "backward_input": [10, 20],
                                "backward_weight": [100, 200], "backward": [1000, 2000]})";
  EXPECT_EQ(makespanOf(twoRanks, costs), 3003);
  // The last stage's W runs beside the first stage's I and W.
  EXPECT_EQ(makespanOf("0F0,0I0,0W0\n1F0,1I0,1W0", costs), 1 + 2 + 20 + 200);
}

TEST(Simulate, SpanAndBubbleAndBusyTime) {
  const Figures figures = figuresFor("0F0,0F1\n1F0,1F1", R"({"forward": [1, 3]})");
  EXPECT_EQ(figures.makespan(), 7);
  EXPECT_EQ(figures.span(), 6);
  EXPECT_DOUBLE_EQ(figures.bubble(), 1 - 8.0 / 14);
  EXPECT_EQ(figures.ranks[0].busy, 2);
  EXPECT_EQ(figures.ranks[0].idleWithin(7), 5);
  EXPECT_EQ(figures.messages, 2);
}

TEST(Simulate, NothingThatTakesTimeHasNoBubble) {
  EXPECT_EQ(figuresFor(twoRanks, R"({"forward": 0, "backward": 0})").bubble(), 0);
}

TEST(Simulate, OverlapScalesOnlyOverlappedCells) {
  EXPECT_EQ(makespanOf("0F0,(0F1;0B0)OVERLAP_F_B,0B1", R"({"overlap": 0.5})"), 1 + 1.5 + 2);
}

TEST(Simulate, LatencyIsPaidBetweenRanksAndOccupiesNothing) {
  EXPECT_EQ(makespanOf(twoRanks, R"({"latency": 10})"), 26);
  EXPECT_EQ(makespanOf("0F0,1F0,1B0,0B0", R"({"latency": 10})"), 6);
  EXPECT_EQ(makespanOf("0F0,0F1,0F2\n1F0,1F1,1F2", R"({"latency": 10})"), 14);
}

TEST(Simulate, AGradientIsAsLargeAsTheOutputThatItIsFor) {
  EXPECT_EQ(makespanOf(twoRanks, R"({"message": [8, 1000], "bandwidth": 2, "latency": 1})"),
            6 + 2 * (4 + 1));
  EXPECT_EQ(makespanOf(twoRanks, R"({"message": 8})"), 6);
}

TEST(Simulate, TransfersQueueAtBothEndsAndRunBesideCompute) {
  const std::string costs = R"({"message": 10, "bandwidth": 1})";
  EXPECT_EQ(makespanOf("0F0,0F1\n1F0,1F1", costs), 1 + 10 + 10 + 1);
  // The middle rank's one stream carries all four transfers, one after another.
  EXPECT_EQ(makespanOf("0F0,0F1\n1F0,1F1\n2F0,2F1", costs), 1 + 4 * 10 + 1);
}

TEST(WrittenTransfers, QueueAsWrittenOnceTheyTakeTime) {
  EXPECT_EQ(makespanOf(sendsInTheWrongOrder, R"({"message": 1, "bandwidth": 1})"), 2 + 2 + 2);
  EXPECT_EQ(makespanOf("0F0,0F1\n1F0,1F1", R"({"message": 1, "bandwidth": 1})"), 4);
  EXPECT_EQ(makespanOf(sendsInTheWrongOrder), 3);
}

TEST(WrittenTransfers, AnEarlyReceiveIsNamedAsTheStall) {
  const Source early = valueOf(readCsv("0F0,0SEND_F0,0F1,0RECV_B0,0SEND_F1,0B0,0RECV_B1,0B1\n"
                                       "1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1"));
  const std::optional<Stall> stall = findStall(early, costsFor(early, R"({"latency": 1})"));
  ASSERT_TRUE(stall);
  EXPECT_EQ(stall->makespan, 12);
  EXPECT_EQ(stall->cause,
            "rank 0: 0RECV_B0 (line 1, cell 4) holds up 0SEND_F1 (line 1, cell 5) for 3");

  const Source prompt = valueOf(readCsv("0F0,0SEND_F0\n1RECV_F0,1F0"));
  EXPECT_FALSE(findStall(prompt, costsFor(prompt)));
}

TEST(Timeline, NoCellStartsBeforeItsInputsAndItsFiguresAreTheSimulators) {
  const Source source = sourceNamed("dualpipe-v", {4, 10});
  const Costs costs = costsFor(source, R"({"forward": 2, "message": 1, "bandwidth": 4})");
  const Timeline timeline = valueOf(timelineOf(source, costs));
  ActionTable<Interval> timeOf(source.shape(), {});
  for (const auto &[rank, times] : llvm::zip(timeline.program.ranks, timeline.times))
    for (const auto &[each, time] : llvm::zip(rank.instructions, times))
      if (each.op == Op::Compute)
        timeOf[each.action()] = time;
  for (const Step &step : source.schedule()->steps)
    source.schedule().forEachNeed(
        step.action, [&](Action need) { EXPECT_LE(timeOf[need].end, timeOf[step.action].start); });

  const Figures simulated = valueOf(simulate(source, costs));
  EXPECT_EQ(figuresOf(timeline).makespan(), simulated.makespan());
  EXPECT_EQ(figuresOf(timeline).bubble(), simulated.bubble());
  EXPECT_EQ(figuresOf(timeline).messages, simulated.messages);
}

TEST(CriticalPath, RunsThroughTheSlowStage) {
  const Source source = sourceNamed("gpipe", {2, 2});
  const auto pathUnder = [&](const std::string &costs) {
    std::string path;
    for (const Action action : criticalPath(valueOf(timelineOf(source, costsFor(source, costs)))))
      path += action.str() + " ";
    return path;
  };
  EXPECT_EQ(pathUnder(R"({"forward": [5, 1], "backward": [5, 1]})"), "0F0 0F1 1F1 1B0 0B0 0B1 ");
  EXPECT_EQ(pathUnder(R"({"forward": [1, 5], "backward": [1, 5]})"), "0F0 1F0 1F1 1B0 1B1 0B1 ");
}

TEST(Compare, RanksWhatFitsFirstThenByTimeThenByMemoryOnOneModel) {
  const Costs model(4);
  std::vector<ComparedSchedule> field;
  for (const char *name : {"looped-bfs", "gpipe", "1f1b", "zb-h2", "zbv"}) {
    field.push_back(valueOf(compareOn(name, sourceNamed(name, {4, 8}), model, /*memoryLimit=*/6)));
    EXPECT_EQ(field.back().figures.ranks[0].busy, 8 * 3) << name;
  }
  const auto ranking = [&] {
    sortBestFirst(field);
    std::string names;
    for (const ComparedSchedule &each : field)
      names += each.name + (each.fits ? " " : "! ");
    return names;
  };
  EXPECT_EQ(ranking(), "zbv 1f1b zb-h2! looped-bfs! gpipe! ");
  for (ComparedSchedule &each : field)
    each.fits = true;
  std::ranges::reverse(field);
  EXPECT_EQ(ranking(), "zbv zb-h2 looped-bfs 1f1b gpipe ");
}

} // namespace
} // namespace schedc::test

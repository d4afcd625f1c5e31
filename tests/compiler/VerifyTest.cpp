// What the checker says about each kind of fault. RandomTest.cpp shows that it misses none.

#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

std::string check(const std::string &csv) { return verdictOf(readCsv(csv)); }

const std::string repair = "\nthe order of the actions is sound, so `schedc compile test.csv --to "
                           "torch-comms-csv` repairs this";

TEST(Malformed, AMissingActionPointsAtItsClosestRelative) {
  EXPECT_EQ(check("0F0,0F1,0B0"), "malformed 1:5: rank 0 never runs 0B1 (or 0I1 and 0W1), though "
                                  "it runs 0F1 (line 1, cell 2)");
  EXPECT_EQ(check("0F0,0I0"),
            "malformed 1:5: rank 0 never runs 0W0, though it runs 0I0 (line 1, cell 2)");
  EXPECT_EQ(check("0F0,0F1\n1F1"),
            "malformed 2:1: rank 1 never runs 1F0, though it runs 1F1 (line 2, cell 1)");
}

TEST(Malformed, AStageThatNoRankRuns) {
  EXPECT_EQ(check("0F0\n2F0"), "malformed 1:1: no rank runs stage 1: 1F0 is missing");
  EXPECT_EQ(verdictOf(readSched("rank r { if r == 0 { F } }", {2, 1})),
            "malformed 1:1: rank 1 never runs 1F0: its row is empty");
}

TEST(Malformed, ARepeatNamesBothPlaces) {
  EXPECT_EQ(check("0F0,0B0,0F0"), "malformed 1:9: rank 0 repeats an action: it runs 0F0 (line 1, "
                                  "cell 1) and then 0F0 (line 1, cell 3)");
  EXPECT_EQ(check("0F0,0B0,0I0,0W0"), "malformed 1:9: rank 0 repeats a backward: it runs 0B0 (line "
                                      "1, cell 2) and then 0I0 (line 1, cell 3)");
  EXPECT_EQ(check("0F0,0B0,0W0,0F1,0I1,0W1"),
            "malformed 1:9: rank 0 repeats a weight gradient: 0W0 (line 1, cell 3) is part of 0B0 "
            "(line 1, cell 2)\na backward is either one B, or one I and one W");
}

TEST(Malformed, AStageOnTwoRanks) {
  EXPECT_EQ(check("0F0\n1F0,1B0,0B0"), "malformed 2:9: stage 0 is on two ranks: it lives on rank "
                                       "0, but rank 1 runs 0B0 (line 2, cell 3)");
}

TEST(Malformed, OneBackwardMakesItATrainingSchedule) {
  EXPECT_TRUE(valueOf(readCsv("0F0\n1F0")).schedule().isInference());
  EXPECT_THAT(check("0F0\n1F0,1B0"), StartsWith("malformed 1:1: rank 0 never runs 0B0"));
}

TEST(Deadlock, WalksTheCycle) {
  EXPECT_EQ(check("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1"),
            "deadlock 1:5: deadlock between ranks 0 and 1\n"
            "rank 0: 0B0 (line 1, cell 2) waits for 1B0 (line 2, cell 3), which rank 1 cannot "
            "finish before 1F1\n"
            "rank 1: 1F1 (line 2, cell 2) waits for 0F1 (line 1, cell 3), which rank 0 cannot "
            "finish before 0B0");
}

TEST(Deadlock, ACellCannotFeedItself) {
  EXPECT_EQ(check("(0F0;0B0)OVERLAP_F_B"),
            "deadlock 1:6: deadlock on rank 0\n"
            "rank 0: 0B0 (line 1, cell 1) waits for 0F0 (line 1, cell 1), which rank 0 cannot "
            "finish before 0B0");
}

TEST(Deadlock, AnOverlappedCellWaitsForBothInputsAndHoldsBackBothOutputs) {
  const std::string second = "\n1F0,1F1,1B0,1B1";
  EXPECT_EQ(check("0F0,0F1,0B0,0B1" + second), "ok");
  EXPECT_THAT(check("0F0,(0F1;0B0)OVERLAP_F_B,0B1" + second),
              StartsWith("deadlock 1:10: deadlock between ranks 0 and 1"));
}

TEST(Deadlock, AShorterCycleBehindTheFirstIsTheOneShown) {
  EXPECT_THAT(check("0F0,0B0,0F1,0W1,0I1\n1F0,1F1,1B0,1B1"),
              StartsWith("deadlock 1:13: deadlock on rank 0\nrank 0: 0W1"));
}

TEST(Deadlock, AVeryLongCycleIsCutShort) {
  const std::string ring = "place loop rank r { if r == 0 { F(1) F(0) } else { F(0) F(1) } }";
  EXPECT_THAT(verdictOf(readSched(ring, {300, 1})),
              testing::AllOf(StartsWith("deadlock 1:33: deadlock between 300 ranks"),
                             testing::EndsWith("\nand so on, for 300 waits in all")));
}

TEST(Transfers, CrossedSendsDeadlockThoughBufferingWouldHideIt) {
  EXPECT_EQ(check("0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
                  "1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1"),
            "deadlock 1:18: deadlock between ranks 0 and 1\n"
            "rank 0: 0SEND_F1 (line 1, cell 4) waits for 1RECV_F1 (line 2, cell 5), which rank 1 "
            "cannot finish before 1SEND_B0\n"
            "rank 1: 1SEND_B0 (line 2, cell 4) waits for 0RECV_B0 (line 1, cell 5), which rank 0 "
            "cannot finish before 0SEND_F1\n"
            "only buffering would hide this: it may pass with small tensors and hang with large "
            "ones" +
                repair);
}

TEST(Transfers, CrossedReceivesDeadlockWhateverIsBuffered) {
  EXPECT_THAT(check("0F0,0RECV_B0,0SEND_F0,0B0\n1RECV_F0,1F0,1B0,1SEND_B0"),
              testing::AllOf(StartsWith("deadlock 1:5: deadlock between ranks 0 and 1"),
                             Not(HasSubstr("buffering"))));
}

TEST(Transfers, ASendBeforeItsProducerOrAUseBeforeItsReceiveDeadlocks) {
  EXPECT_THAT(check("0SEND_F0,0F0\n1RECV_F0,1F0"),
              StartsWith("deadlock 1:1: deadlock on rank 0\nrank 0: 0SEND_F0 (line 1, cell 1) "
                         "waits for 0F0 (line 1, cell 2)"));
  EXPECT_THAT(check("0F0,0SEND_F0\n1F0,1RECV_F0"),
              StartsWith("deadlock 2:1: deadlock on rank 1\nrank 1: 1F0 (line 2, cell 1) waits for "
                         "1RECV_F0 (line 2, cell 2)"));
}

TEST(Transfers, SwappedReceivesGetTheWrongTensor) {
  EXPECT_THAT(check("0F0,0SEND_F0,0F1,0SEND_F1\n1RECV_F1,1RECV_F0,1F0,1F1"),
              StartsWith("mismatch 2:1: rank 1: 1RECV_F1 (line 2, cell 1) would get the tensor of "
                         "0SEND_F0 (line 1, cell 2) from rank 0\nmessages carry no tags, and rank "
                         "0 runs 0SEND_F1 (line 1, cell 4) only later"));
}

TEST(Transfers, EachNeedsExactlyOnePartner) {
  const auto firstLine = [](const std::string &csv) {
    return llvm::StringRef(check(csv)).split('\n').first.str();
  };
  EXPECT_EQ(firstLine("0F0,0SEND_F0\n1F0"), "mismatch 1:5: rank 0: 0SEND_F0 (line 1, cell 2) has "
                                            "no partner: rank 1 never runs 1RECV_F0");
  EXPECT_EQ(firstLine("0F0\n1RECV_F0,1F0"), "mismatch 2:1: rank 1: 1RECV_F0 (line 2, cell 1) has "
                                            "no partner: rank 0 never runs 0SEND_F0");
  EXPECT_EQ(firstLine("0F0,0SEND_F0,0SEND_F0\n1RECV_F0,1F0"),
            "mismatch 1:14: rank 0: 0SEND_F0 (line 1, cell 3) has no partner: it repeats 0SEND_F0 "
            "(line 1, cell 2)");
  EXPECT_EQ(firstLine("0RECV_F0,0F0"), "mismatch 1:1: rank 0: 0RECV_F0 (line 1, cell 1) has no "
                                       "partner: no stage on another rank is at its other end");
  EXPECT_EQ(firstLine("0F0,0SEND_F0,0B0\n1RECV_F0,1F0,1B0"),
            "mismatch 1:14: rank 0: 0B0 (line 1, cell 3) never gets its input from rank 1: "
            "1SEND_B0 and 0RECV_B0 are missing");
  EXPECT_EQ(firstLine("0F0,1RECV_F0\n1F0"),
            "mismatch 1:5: rank 0: 1RECV_F0 (line 1, cell 2) names a stage that lives on rank 1");
  EXPECT_EQ(firstLine("0F0,0SEND_F7\n1F0"),
            "mismatch 1:5: rank 0: 0SEND_F7 (line 1, cell 2) lies "
            "outside the schedule's 2 ranks, 2 stages, 1 microbatch");
}

TEST(Transfers, TheRepairIsOfferedOnlyWhereItWorks) {
  EXPECT_THAT(check("0F0,0SEND_F0,0B0\n1F0,1B0"), testing::EndsWith(repair));
  EXPECT_THAT(check("0F0,0SEND_F0\n1F0"),
              testing::EndsWith("so deleting all communication cells repairs this for schedc, "
                                "though not for PyTorch"));
  EXPECT_THAT(check("0F0,0SEND_F0,0B0,0B0\n1F0,1B0"), Not(HasSubstr("repair")));
}

} // namespace
} // namespace schedc::test

// PyTorch's CSV: the forms that it is saved in, its dialects, its hazards and our exports.

#include "compiler/Limits.h"
#include "compiler/formats/Targets.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "dsl/Library.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

/// The first line of each warning about a file that is accepted.
std::vector<std::string> warningsAbout(const std::string &csv,
                                       BadTransfers badTransfers = BadTransfers::Refuse) {
  Warnings warnings;
  valueOf(Source::readTable(fileOf("test.csv", csv), warnings, badTransfers));
  std::vector<std::string> lines;
  for (const Diagnostic &warning : warnings)
    lines.push_back(llvm::StringRef(summaryOf(warning)).split('\n').first.str());
  return lines;
}

std::string computeOnly(const Source &source) {
  return outputOf([&](llvm::raw_ostream &out) { return writeTorchCsv(source.schedule(), out); });
}

std::string withComms(const Source &source) {
  return outputOf(
      [&](llvm::raw_ostream &out) { return writeTorchCommsCsv(source, costsFor(source), out); });
}

std::string forTorch(llvm::StringRef version, const Source &source) {
  const Target target = valueOf(targetFor("torch-comms-csv", "", version));
  return outputOf(
      [&](llvm::raw_ostream &out) { return target.write(source, costsFor(source), out); });
}

TEST(SavedForms, ReadLikeTheCleanFile) {
  for (const char *csv : {
           "0F0,0B0\n1F0,1B0",
           "0F0,0B0\r\n1F0,1B0\r\n",
           "0F0,0B0\r1F0,1B0\r",
           "\uFEFF0F0;0B0\n1F0;1B0\n",
           "0F0\t0B0\n1F0\t1B0\n",
           "\"0F0\",'0B0'\n\u201C1F0\u201D,\"1B0\"",
           "\"0F0,0B0\"\n\"1F0,1B0\"",
           "  0f0 , 0b0\u00A0\n1F0,  1b0",
           "\n\n0F0,,,0B0,\n,,,\n \n,1F0,1B0,,\n\n\x1A",
           "sep=;\n1F1B, 2 ranks (of 8\n\n0F0;0B0\n1F0;1B0",
           "# written by hand\n0F0,0B0\n# 1F1\n1F0,1B0",
           "rank,step 1,step 2\nRank 0,0F0,0B0\nRank 1,1F0,1B0",
           ",0,1\n0,0F0,0B0\n1,1F0,1B0",
           "gpu_0: 0F0, 0B0\nPP rank 1:,1F0,1B0",
       })
    EXPECT_EQ(rowsOf(readCsv(csv)), "0F0 0B0 / 1F0 1B0") << csv;
}

TEST(SavedForms, AnOverlappedCellSurvivesASpreadsheetThatSplitsIt) {
  for (const char *csv :
       {"0F0,(0F1;0B0)OVERLAP_F_B,0B1", "0F0;\"(0F1;0B0)OVERLAP_F_B\";0B1",
        "0F0;( 0f1 ; 0b0 ) overlap_f_b;0B1", "0F0,(0F1\t0B0)OVERLAP_F_B,0B1",
        R"("0F0,(0F1";"0B0)OVERLAP_F_B,0B1")", R"("0F0,(0F1","0B0)OVERLAP_F_B,0B1")"})
    EXPECT_EQ(rowsOf(readCsv(csv)), "0F0 0F1|0B0 0B1") << csv;
}

TEST(SavedForms, ABadCellIsNamed) {
  for (const std::string cell :
       {"1F2junk", "1F", "F2", "1X2", "-1F2", "1F2.0", "1F2 1F3", "1UNSHARD0", "1SEND_F", "1F2_1F3",
        "(1F1;1B0)", "(1F1)OVERLAP_F_B", "(1F1+1B0)OVERLAP_F_B", "(1F1;1B0;1W0)OVERLAP_F_B"})
    EXPECT_THAT(verdictOf(readCsv("0F0\n1F0,," + cell)),
                StartsWith("syntax 2:6: rank 1, cell 3: '" + cell + "' is not an action\n"));
  EXPECT_EQ(verdictOf(readCsv("(0F0;0F1)OVERLAP_F_B")),
            "syntax 1:1: rank 0, cell 1: '(0F0;0F1)OVERLAP_F_B' cannot overlap\n"
            "an overlapped cell is one forward and one backward");
}

TEST(SavedForms, AMistypedFirstRowIsNoTitle) {
  EXPECT_THAT(verdictOf(readCsv("1F2junk\n0F0")), StartsWith("syntax 1:1: rank 0, cell 1"));
}

TEST(SavedForms, RowsMustBeInTheOrderOfTheirLabels) {
  EXPECT_THAT(
      verdictOf(readCsv("Rank 1,1F0\nRank 0,0F0")),
      StartsWith("syntax 1:1: this row is labelled rank 1, but it stands where rank 0's belongs"));
  EXPECT_EQ(verdictOf(readCsv("Rank 0,0F0\nRank 1,,")),
            "malformed 2:1: rank 1 has no actions: every rank needs a stage");
  EXPECT_THAT(verdictOf(readCsv("only,a,header\n")), StartsWith("syntax 1:1: no actions found"));
}

TEST(CsvLimits, HugeNumbersAndHugeFilesAreRefused) {
  EXPECT_EQ(verdictOf(readCsv("0F0,99999999999999999999999F0")),
            "limit 1:5: more than the limit of 1,048,576 stages");
  EXPECT_EQ(verdictOf(readCsv("16777216F0")), "limit 1:1: more than the limit of 1,048,576 stages");
  EXPECT_THAT(verdictOf(readCsv("0F0,0F4294967296")),
              StartsWith("limit 1:5: more than the limit of 25,000,000 actions"));
  EXPECT_THAT(verdictOf(readCsv(repeated("0F0\n", limits::ranks + 1))),
              StartsWith("limit 65537:1: more than the limit of 65,536 ranks"));
  EXPECT_EQ(verdictOf(readCsv(repeated(repeated("0F0,", 1000), limits::actions / 1000 + 1))),
            "limit 1:1: more than the limit of 25,000,000 actions");
}

TEST(Dialect, WithWButNoIReadsBAsI) {
  EXPECT_EQ(rowsOf(readCsv("0F0,0B0,0W0")), "0F0 0I0 0W0");
  EXPECT_THAT(warningsAbout("0F0,0B0,0W0"),
              ElementsAre("dialect 1:9: an older dialect, with W but no I: reading B as I"));
}

TEST(Dialect, WithBWReadsItAsB) {
  EXPECT_EQ(rowsOf(readCsv("0F0,0F1,0B0,0BW1,0W0")), "0F0 0F1 0I0 0B1 0W0");
  EXPECT_THAT(warningsAbout("0F0,0bw0"),
              ElementsAre("dialect 1:5: an older dialect: reading BW as B, and B as I"));
}

TEST(Dialect, EitherHalfOfAFusedCellMayGoFirst) {
  const std::string first = "0F0,0SEND_F0,0F1,0SEND_F1_0RECV_B0,0BW0,0RECV_B1,0BW1\n";
  const std::string rest = ",1F1,1BW1,1SEND_B1";
  for (const char *middle : {"1SEND_B0_1RECV_F1", "1SEND_B0,1RECV_F1", "1RECV_F1,1SEND_B0"}) {
    const std::string csv = text("{0}1RECV_F0,1F0,1BW0,{1}{2}", first, middle, rest);
    EXPECT_THAT(warningsAbout(withComms(valueOf(readCsv(csv)))), IsEmpty()) << middle;
  }
}

TEST(Dialect, AFusedCellStillWaitsForBothHalves) {
  EXPECT_THAT(verdictOf(readCsv("0F0,0SEND_F0_0RECV_B1,0F1,0SEND_F1,0RECV_B0,0BW0,0BW1\n"
                                "1RECV_F0,1F0,1RECV_F1,1F1,1BW1,1SEND_B1,1BW0,1SEND_B0")),
              StartsWith("deadlock 1:14: deadlock between ranks 0 and 1"));
}

TEST(Hazard, OnlyTheLastStagesForwardsMustBeInOrder) {
  EXPECT_THAT(warningsAbout("0F1,0F0,0B1,0B0\n1F0,1F1,1B1,1B0"), IsEmpty());
  EXPECT_THAT(warningsAbout("0F1,0F0,0B0,0B1"),
              ElementsAre("forward-order 1:1: rank 0: the last stage runs its forwards out of "
                          "order, 0F1 (line 1, cell 1) before 0F0 (line 1, cell 2)"));
}

TEST(Hazard, ReduceGradMissingEarlyOrRepeated) {
  EXPECT_THAT(warningsAbout("0F0,0I0,0W0,0REDUCE_GRAD"), IsEmpty());
  EXPECT_THAT(warningsAbout("0F0,0SEND_F0,0RECV_B0,0B0\n1RECV_F0,1F0,1B0,1SEND_B0,1REDUCE_GRAD"),
              ElementsAre("reduce-grad 1:23: rank 0: 0B0 (line 1, cell 4) is not followed by "
                          "0REDUCE_GRAD, so the stage's gradients are never reduced or scaled"));
  EXPECT_THAT(warningsAbout("0F0,0I0,0REDUCE_GRAD,0W0"),
              ElementsAre("reduce-grad 1:9: rank 0: 0REDUCE_GRAD (line 1, cell 3) comes too early: "
                          "0W0 (line 1, cell 4) adds to the gradients after it"));
  EXPECT_THAT(warningsAbout("0F0,0B0,0REDUCE_GRAD,0REDUCE_GRAD"),
              ElementsAre("reduce-grad 1:22: rank 0: 0REDUCE_GRAD (line 1, cell 4) is repeated, so "
                          "the gradients are reduced and scaled twice"));
}

TEST(Hazard, ShardingOutOfStep) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"0UNSHARD,0F0,0RESHARD,0F1", "0F1 (line 1, cell 4) computes on a resharded stage"},
      {"0UNSHARD,0F0,0UNSHARD,0RESHARD", "0UNSHARD (line 1, cell 3) finds the stage unsharded"},
      {"0UNSHARD,0F0,0RESHARD,0RESHARD", "0RESHARD (line 1, cell 4) finds the stage resharded"},
      {"0UNSHARD,0RESHARD,0UNSHARD,0F0,0RESHARD", "(line 1, cell 2) comes before the stage has"},
      {"0UNSHARD,0F0", "0UNSHARD (line 1, cell 1) is not followed by 0RESHARD"},
  };
  for (const auto &[csv, message] : cases)
    EXPECT_THAT(warningsAbout(csv),
                ElementsAre(testing::AllOf(StartsWith("resharded"), HasSubstr(message))));
}

TEST(Hazard, ATransferWithinOneRank) {
  EXPECT_THAT(warningsAbout("0F0,0SEND_F0,1RECV_F0,1F0"),
              ElementsAre("local-transfer 1:5: rank 0: 0SEND_F0 (line 1, cell 2) is a transfer "
                          "within one rank"));
}

TEST(Export, IsSpeltAsPyTorchReadsIt) {
  EXPECT_EQ(computeOnly(valueOf(readCsv("0f0;;(0F1;0I0)OVERLAP_F_B;0W0;0B1;\n"))),
            "0F0,(0F1;0I0)OVERLAP_F_B,0W0,0B1\n");
  EXPECT_EQ(withComms(sourceNamed("1f1b", {2, 1})),
            "0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0REDUCE_GRAD,0RESHARD\n"
            "1UNSHARD,1RECV_F0,1F0,1B0,1SEND_B0,1REDUCE_GRAD,1RESHARD\n");
}

TEST(Export, WaitsForASendOnceThePeerHasAnswered) {
  EXPECT_EQ(
      forTorch("2.16", sourceNamed("1f1b", {2, 3})),
      "0UNSHARD,0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0WAIT_SEND_F0,0WAIT_SEND_F1,0F2,"
      "0SEND_F2,0RECV_B1,0B1,0WAIT_SEND_F2,0RECV_B2,0B2,0REDUCE_GRAD,0WAIT_REDUCE_GRAD,0RESHARD\n"
      "1UNSHARD,1RECV_F0,1RECV_F1,1F0,1B0,1SEND_B0,1F1,1RECV_F2,1B1,1SEND_B1,1F2,1WAIT_SEND_B0,"
      "1B2,1SEND_B2,1REDUCE_GRAD,1WAIT_REDUCE_GRAD,1RESHARD,1WAIT_SEND_B1,1WAIT_SEND_B2\n");
}

TEST(Export, FollowsPyTorchsVersion) {
  const Source source = sourceNamed("dualpipe-v", {2, 4});
  for (const char *version : {"2.11", "2.14.1"})
    EXPECT_EQ(forTorch(version, source), withComms(source));
  for (const char *version : {"2.15.0", "2.17.0.dev20270101+cu130", "3.0"})
    EXPECT_EQ(forTorch(version, source), forTorch("2.16", source));
  EXPECT_EQ(withComms(valueOf(readCsv(forTorch("2.16", source)))), withComms(source));

  for (const char *version : {"", "2", "2.2", "latest", "2,16"})
    EXPECT_THAT(verdictOf(targetFor("torch-comms-csv", "", version).takeError()),
                StartsWith("usage: PyTorch's version must be 2.11 or later"));
  EXPECT_THAT(verdictOf(targetFor("program", "", "2.16").takeError()), HasSubstr("means nothing"));
}

TEST(Waits, AreReadAsPeopleTypeThem) {
  const std::string csv =
      "0F0;0send_f0;0RECV_B0;0B0;\"0wait_send_f0\";0REDUCE_GRAD; 0WAIT_REDUCE_GRAD\n"
      "1RECV_F0,1F0,1B0,1SEND_B0,1REDUCE_GRAD,1WAIT_SEND_B0,1WAIT_REDUCE_GRAD";
  EXPECT_EQ(rowsOf(readCsv(csv)), "0F0 0B0 / 1F0 1B0");
  EXPECT_THAT(warningsAbout(csv), IsEmpty());
  for (const std::string cell : {"0WAIT_F0", "0WAIT_RECV_F0", "0WAIT_SEND_F", "0WAIT_REDUCE_GRAD0",
                                 "0WAIT_SEND_F0_0RECV_B0", "(0F0;0WAIT_SEND_F0)OVERLAP_F_B"})
    EXPECT_THAT(verdictOf(readCsv("0F0," + cell).takeError()), HasSubstr("is not an action"));
}

TEST(Waits, ThatPyTorchWouldRefuseGetAWarning) {
  const auto warningsWith = [](const std::string &end) {
    return warningsAbout("0F0,1F0,1B0,0B0," + end);
  };
  EXPECT_THAT(warningsWith("0WAIT_REDUCE_GRAD,0REDUCE_GRAD,1REDUCE_GRAD"),
              ElementsAre("dialect 1:17: rank 0: 0WAIT_REDUCE_GRAD (line 1, cell 5) follows no "
                          "unfinished 0REDUCE_GRAD"));
  EXPECT_THAT(
      warningsWith("0REDUCE_GRAD,1REDUCE_GRAD,0WAIT_REDUCE_GRAD,1WAIT_REDUCE_GRAD"),
      ElementsAre(HasSubstr("1REDUCE_GRAD (line 1, cell 6) comes before the wait for 0REDUCE")));
  EXPECT_THAT(warningsWith("0REDUCE_GRAD,0WAIT_REDUCE_GRAD,1REDUCE_GRAD"),
              ElementsAre(HasSubstr("has no later 1WAIT_REDUCE_GRAD")));
}

TEST(Export, OfTheLibraryReadsBackWithNoHazard) {
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    if (entry.text.contains("version 2"))
      continue;
    // The largest shape has rows that outgrow the writer's buffer.
    for (const dsl::Arguments &shape : {dsl::Arguments{1, 1}, {3, 2}, {4, 9}, {2, 3000}}) {
      const Source source = sourceNamed(entry.name, shape);
      if (source.schedule().isInference())
        continue;
      for (const std::string &csv :
           {computeOnly(source), withComms(source), forTorch("2.16", source)}) {
        ASSERT_EQ(rowsOf(readCsv(csv)), rowsOf(*source.schedule())) << entry.name.str();
        ASSERT_THAT(warningsAbout(csv), IsEmpty()) << entry.name.str();
      }
    }
  }
}

TEST(Export, RefusesWhatPyTorchWouldNotTrainCorrectly) {
  for (const auto &[csv, verdict] :
       {std::pair{"0F0", "unsupported: PyTorch cannot load a schedule with no backward"},
        {"0F1,0F0,0B0,0B1", "unsupported 1:1: rank 0: the last stage runs its forwards out of"}}) {
    const Source source = valueOf(readCsv(csv));
    std::string written;
    llvm::raw_string_ostream out(written);
    EXPECT_THAT(verdictOf(writeTorchCsv(source.schedule(), out)), StartsWith(verdict));
    EXPECT_THAT(verdictOf(writeTorchCommsCsv(source, costsFor(source), out)), StartsWith(verdict));
    EXPECT_EQ(written, "");
  }
}

TEST(Export, KeepsSoundTransfersInTheirOrderAndMendsTheCollectives) {
  EXPECT_EQ(withComms(valueOf(readCsv("0F0,0F1,0SEND_F1,0SEND_F0,0RECV_B0,0REDUCE_GRAD,0B0,"
                                      "0RECV_B1,0B1\n"
                                      "1RECV_F1,1RECV_F0,1F0,1F1,1B0,1B1,1SEND_B0,1SEND_B1"))),
            "0UNSHARD,0F0,0F1,0SEND_F1,0SEND_F0,0RECV_B0,0B0,0RECV_B1,0B1,0REDUCE_GRAD,0RESHARD\n"
            "1UNSHARD,1RECV_F1,1RECV_F0,1F0,1F1,1B0,1B1,1SEND_B0,1SEND_B1,1REDUCE_GRAD,1RESHARD\n");
}

TEST(Export, SaysWhenItReplacesBadTransfers) {
  EXPECT_THAT(warningsAbout("0F0,0SEND_F0\n1F0", BadTransfers::Discard),
              ElementsAre(StartsWith("repaired 1:5: replaced all communication cells, to mend "
                                     "this: rank 0: 0SEND_F0 (line 1, cell 2) has no partner")));
}

} // namespace
} // namespace schedc::test

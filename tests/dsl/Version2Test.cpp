// The statements and the verbs of version 2.

#include "compiler/formats/ProgramJson.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "compiler/lowering/Lower.h"
#include "simulator/Simulate.h"
#include "tests/support/Files.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

std::string rowsFor(const std::string &script, int ranks, int microbatches) {
  return rowsOf(readSched("version 2 " + script, {ranks, microbatches}));
}

TEST(Stages, AChunkIsAStageInTheOrderDeclared) {
  EXPECT_EQ(rowsFor("stage 1 on 0 stage 0 on 0 rank r { F(1) F B B(1) }", 1, 1), "0F0 1F0 1B0 0B0");
  EXPECT_EQ(rowsFor("for r in 0..ranks { stage stages on ranks - 1 - r } rank r { F }", 2, 1),
            "1F0 / 0F0");
}

TEST(Stages, ACopyCountsOnlyWhatItTakes) {
  const std::string copies = "stage 0 on 0 takes 0..1 stage 0 on 1 takes 1..3 ";
  EXPECT_EQ(rowsFor(copies + "rank r { repeat r + 1 { F B } }", 2, 3), "0F0 0B0 / 0F1 0B1 0F2 0B2");
  EXPECT_THAT(rowsFor(copies + "rank r { F F }", 2, 3),
              HasSubstr("0F1 (line 1) would follow the last of its copy's 1 microbatch"));
  EXPECT_THAT(rowsFor(copies + "rank r { F(0, 1) }", 2, 3),
              HasSubstr("but that microbatch goes through the copy on rank 1"));
}

TEST(Stages, PaddingMayLeaveACopyWithNothing) {
  EXPECT_EQ(rowsFor("pad to 4 stage 0 on 0 takes 0..2 stage 0 on 1 takes 2..microbatches "
                    "rank r { F R B F R B }",
                    2, 1),
            "0F0 0R0 0B0 /");
}

TEST(Declarations, EachBrokenRuleIsMalformedWhereItIsWritten) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"stage 0 on 0\nstage 2 on 1", "2:1: stage 2 is declared, but stage 1 is not"},
      {"stage 0 on 0\nstage 1 on 0", "1:1: rank 1 has no stage"},
      {"stage 0 on 0\nstage 1 on 2", "2:1: stage 1 is on rank 2, but the ranks are numbered"},
      {"\nstage -1 on 0", "2:1: there is no stage -1"},
      {"stage 0 on 0\nstage 0 on 1", "2:1: stage 0 takes microbatch 0 on two ranks, 0 and 1"},
      {"stage 0 on 0 takes 0..2\nstage 0 on 0 takes 2..4", "2:1: stage 0 is on rank 0 twice"},
      {"stage 0 on 0 takes 0..1\nstage 0 on 1 takes 2..4",
       "2:1: no copy of stage 0 takes microbatch 1"},
      {"stage 0 on 0 takes 0..1\nstage 0 on 1 takes 1..3",
       "2:1: no copy of stage 0 takes microbatch 3"},
      {"\nstage 0 on 0 takes 0..5", "2:1: stage 0 takes 0..5, which is no part of 0..4"},
      {"slices 2 stage 0 on 0 takes 0..1\nstage 0 on 1 takes 1..4",
       "2:1: this copy of stage 0 begins within a sequence"},
      {"\nedge 1 -> 0", "2:1: the edge 1 -> 0 does not lead to a later stage"},
      {"\nedge 0 -> 2", "2:1: the edge 0 -> 2 leaves the stages"},
      {"edge 0 -> 1\nedge 0 -> 1", "2:1: the edge 0 -> 1 is declared twice"},
      {"\nslices 3", "2:1: 4 microbatches cannot make whole sequences of 3 slices"},
      {"\nslices 0", "2:1: a sequence has at least 1 slice"},
      {"slices 2\nslices 2", "2:1: the slices are declared twice"},
  };
  for (const auto &[declarations, verdict] : cases)
    EXPECT_THAT(rowsFor(declarations + " rank r { }", 2, 4), StartsWith("malformed " + verdict));
}

TEST(Declarations, StandOnlyWhereTheyMay) {
  const auto verdict = [](const char *script) { return verdictOf(readSched(script, {1, 1})); };
  EXPECT_THAT(verdict("stage 0 on 0"), HasSubstr("'stage' needs 'version 2'"));
  EXPECT_THAT(verdict("rank r { F R B }"), HasSubstr("'R' needs 'version 2'"));
  EXPECT_THAT(verdict("version 2 place v stage 0 on 0"), HasSubstr("but not both"));
  EXPECT_THAT(verdict("version 2 stage 0 on 0 place v"), StartsWith("malformed"));
  EXPECT_THAT(verdict("let a = 1 version 2"), HasSubstr("must be the first word"));
  EXPECT_THAT(verdict("version 2 if 1 { rank r { F } }"), HasSubstr("outside any block"));
  EXPECT_THAT(verdict("version 2 if 1 { F }"), HasSubstr("'F' belongs inside 'rank'"));
  EXPECT_THAT(verdict("version 2 rank r { edge 0 -> 1 }"), HasSubstr("belongs at the top level"));
  EXPECT_THAT(verdict("version 2 rank r { F | R }"), HasSubstr("one forward and one backward"));
  EXPECT_THAT(verdict("version 2 for i in 0..9999999 { stage i on 0 } rank r { }"),
              StartsWith("limit"));
}

TEST(Declarations, TheNewWordsAreStillNames) {
  EXPECT_EQ(rowsFor("let stage = 0 let on = 0 let takes = 1 let edge = 1 let slices = 1 let R = 1 "
                    "stage stage on on takes 0..takes slices slices rank r { repeat R { F R B } }",
                    1, 1),
            "0F0 0R0 0B0");
  EXPECT_EQ(rowsFor("rank r { repeat gcd(-6, 4) { F } }", 1, 2), "0F0 0F1");
}

TEST(Edges, StagesWithNoEdgeBetweenThemRunSideBySide) {
  const Source source =
      valueOf(readSched("version 2 edge 0 -> 2 rank r { F B } edge 1 -> 2", {3, 1}));
  const Figures figures = valueOf(simulate(source, costsFor(source)));
  EXPECT_EQ(figures.makespan(), 6);
  EXPECT_EQ(figures.messages, 4);
}

TEST(Slices, TheNextBackwardIsTheLastPieceOfTheEarliestSequence) {
  EXPECT_EQ(rowsFor("slices 2 rank r { F F F I F B W B B }", 1, 4),
            "0F0 0F1 0F2 0I1 0F3 0B0 0W1 0B3 0B2");
  EXPECT_THAT(rowsFor("slices 2 rank r { F F B(0, 0) B(0, 1) }", 1, 2),
              HasSubstr("0B0 (line 1) waits for 0B1"));
  EXPECT_THAT(rowsFor("slices 2 rank r { F(0, 1) F }", 1, 2),
              HasSubstr("0F1 (line 1) waits for 0F0"));
}

TEST(Verbs, ChooseTheirMicrobatches) {
  EXPECT_EQ(rowsFor("rank r { F O F O F D D L R L B B B }", 1, 3),
            "0F0 0O0 0F1 0O1 0F2 0D0 0D1 0L0 0R2 0L1 0B0 0B1 0B2");
  // L and R serve the backward that comes first in the row, whichever that is.
  EXPECT_EQ(rowsFor("rank r { F O F O D D L B(0, 1) L B }", 1, 2),
            "0F0 0O0 0F1 0O1 0D0 0D1 0L1 0B1 0L0 0B0");
  EXPECT_EQ(rowsFor("slices 2 rank r { F F R B R B }", 1, 2), "0F0 0F1 0R1 0B1 0R0 0B0");
  EXPECT_EQ(rowsFor("rank r { at 0: F at 1: F at 2: R at 5: B at 3: B }", 1, 2),
            "0F0 0F1 0R1 0B1 0B0");
}

TEST(Verbs, AWrongOrderIsADeadlockAndAWrongCountIsMalformed) {
  for (const char *row : {"R F B", "F B R", "O F D L B", "F D O L B", "F O L D B", "F O D B L"})
    EXPECT_THAT(rowsFor(text("rank r {{ {0} }", row), 1, 1), StartsWith("deadlock")) << row;
  for (const char *row :
       {"F R", "F R R B", "F O B", "F O D B", "F D L B", "F O O D L B", "F O D L R B"})
    EXPECT_THAT(rowsFor(text("rank r {{ {0} }", row), 1, 1), StartsWith("malformed")) << row;
}

TEST(Verbs, ADeadlockAmongSlicesSaysTheirOrder) {
  EXPECT_THAT(rowsFor("slices 2 rank r { F B F B }", 1, 2), HasSubstr("backward in reverse"));
}

TEST(Verbs, AnOverflowSaysWhatIsAlive) {
  const Source source =
      valueOf(readSched("version 2 rank r { F O D F F F R(0, 1) L B B R B R B }", {1, 4}));
  const Costs costs =
      costsFor(source, R"({"activation": 4, "checkpoint": 1, "memory_scale": [1, 1, 1, 2]})");
  EXPECT_EQ(verdictOf(valueOf(memoryModelOf(source, costs)).checkWithin(10)),
            "memory 1:40: rank 0 needs 11 at 0L0 (line 1), but the memory limit is 10\n"
            "alive: 2 x 4 of activations in stage 0, microbatches 0-1\n"
            "alive: 3 kept for R by stage 0, microbatches 2-3\n"
            "the least limit that this schedule fits is 11");
}

std::string programOf(const Source &source) {
  return outputOf([&](llvm::raw_ostream &out) {
    writeProgram(*valueOf(lower(source, costsFor(source))), out);
    return llvm::Error::success();
  });
}

TEST(Formats, WhatUsesNothingNewIsWrittenAsVersion1) {
  const Source chain = valueOf(
      readSched("version 2 stage 0 on 1 stage 1 on 0 edge 0 -> 1 slices 1 rank r { F B }", {2, 1}));
  EXPECT_THAT(programOf(chain), HasSubstr(R"("version": 1)"));
  EXPECT_EQ(verdictOf(checkRunsInTorch(chain.schedule())), "ok");
}

TEST(Formats, PyTorchsCsvNamesWhatItCannotHold) {
  for (const auto &[name, feature] :
       {std::pair{"dualpipe", "copies"}, {"seq-1f1b", "slices"}, {"pipe-offload", "offloading"}})
    EXPECT_THAT(verdictOf(checkRunsInTorch(sourceNamed(name, {4, 8}).schedule())),
                StartsWith(text("unsupported: PyTorch's CSV cannot hold {0}", feature)));
}

TEST(Formats, TheStoredSamplesOfVersion2OpenAndAgree) {
  const Source script = sourceNamed(projectPath("tests/samples/every-statement-v2.sched"), {3, 4});
  const Source program = sourceNamed(projectPath("tests/samples/program-v2.json"));
  EXPECT_EQ(program.shape(), script.shape());
  EXPECT_EQ(rowsOf(*program.schedule()), rowsOf(*script.schedule()));
  const Costs costs =
      valueOf(loadCosts(projectPath("tests/samples/costs-v2.json"), script.shape()));
  const Figures figures = valueOf(simulate(script, costs));
  EXPECT_EQ(figures.makespan(), 45.75);
  EXPECT_EQ(figures.peakMemory(), 44);
  EXPECT_EQ(figures.peakHostMemory(), 24);
  const std::string written = outputOf([&](llvm::raw_ostream &out) {
    writeCosts(costs, out);
    return llvm::Error::success();
  });
  EXPECT_EQ(costsFor(script, written), costs);
}

TEST(Formats, AProgramThatUsesVersion2MustSaySo) {
  std::string json = programOf(valueOf(readSched("version 2 rank r { F R B }", {1, 1})));
  json.replace(json.find(R"("version": 2)"), 12, R"("version": 1)");
  EXPECT_THAT(verdictOf(Source::readProgramFile(fileOf("p.json", json))),
              HasSubstr(R"(R needs "version": 2)"));
}

TEST(Scales, MustFitTheShape) {
  const Shape shape = Shape::placed(Placement::Linear, 2, 1, 3);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[1, 2]", "lists 2 factors, but there are 3 microbatches"},
      {"[2]", "lists 1 factor, but"},
      {"[]", "lists 0 factors"},
      {"[[1, 2, 3]]", "has 1 list, but there are 2 stages"},
      {"[[1, 2, 3], [1]]", "lists 1 factor"},
      {"[[1, 2, 3], 1]", "mixes numbers and lists"},
      {"[1, -2, 3]", "cannot be negative"},
      {"[[[1]]]", "expected a number"},
  };
  for (const auto &[value, reason] : cases)
    EXPECT_THAT(verdictOf(readCosts(fileOf("c.json", R"({"time_scale": )" + value + "}"), shape)),
                HasSubstr(reason));
}

} // namespace
} // namespace schedc::test

#include "dsl/Parse.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

/// The rows that `script` gives, sound or not; or the refusal.
std::string expand(const std::string &script, const dsl::Arguments &shape = {1, 2}) {
  llvm::Expected<dsl::Script> parsed = dsl::parse(fileOf("test.sched", script));
  if (!parsed)
    return verdictOf(parsed.takeError());
  llvm::Expected<Schedule> schedule = dsl::evaluate(*parsed, shape, /*budget=*/100'000);
  return schedule ? rowsOf(*schedule) : verdictOf(schedule.takeError());
}

TEST(Place, DecidesWhichStagesARankHas) {
  const std::string rank = " rank r { for c in 0..chunks { F(c) } }";
  EXPECT_EQ(expand(rank, {2, 1}), "0F0 / 1F0");
  EXPECT_EQ(expand("place linear" + rank, {2, 1}), "0F0 / 1F0");
  EXPECT_EQ(expand("place loop" + rank, {2, 1}), "0F0 2F0 / 1F0 3F0");
  EXPECT_EQ(expand("place v" + rank, {2, 1}), "0F0 3F0 / 1F0 2F0");
  EXPECT_EQ(expand("place v" + rank, {2, 1, 3}), "0F0 3F0 4F0 / 1F0 2F0 5F0");
}

TEST(Place, IsChecked) {
  EXPECT_EQ(expand("place lop"),
            "syntax 1:7: expected 'linear', 'loop' or 'v', found 'lop'; did you mean 'loop'?");
  EXPECT_EQ(expand("place v place v"), "syntax 1:9: a schedule has one 'place'");
  EXPECT_EQ(expand("rank r {}", {2, 2, 2}),
            "usage: the linear placement has one chunk on each rank, not 2: leave out -v");
}

TEST(Shape, IsGivenByName) {
  EXPECT_EQ(expand("place loop rank r { if r == 0 {"
                   "F(0, ranks) F(0, chunks) F(0, stages) F(0, microbatches - 1) } }",
                   {2, 9, 3}),
            "0F2 0F3 0F6 0F8 /");
  EXPECT_EQ(expand("let ranks = 1"),
            "syntax 1:5: 'ranks' is given by the shape, and cannot be redefined");
}

TEST(Shape, MustBeWholeAndWithinTheLimits) {
  EXPECT_EQ(expand("rank r {}", {2}),
            "usage: this schedule needs a shape: give the ranks (-p) and the microbatches (-m)");
  EXPECT_EQ(expand("rank r {}", {2, 0}),
            "usage: ranks (-p), microbatches (-m) and chunks (-v) must each be at least 1");
  EXPECT_EQ(expand("rank r {}", {INT64_MAX, INT64_MAX}),
            "limit: more than the limit of 65,536 ranks");
  EXPECT_EQ(expand("place v rank r {}", {2, 1, INT64_MAX}),
            "limit: more than the limit of 1,048,576 stages");
  EXPECT_THAT(expand("rank r {}", {2, INT64_MAX}),
              StartsWith("limit: more than the limit of 25,000,000 actions"));
}

TEST(Action, TakesTheLowestMicrobatchThatHasNotHadIt) {
  EXPECT_EQ(expand("rank r { F(0, 1) F F(0) }", {1, 3}), "0F1 0F0 0F2");
  EXPECT_EQ(expand("place loop rank r { F(1) F F(1) F }"), "1F0 0F0 1F1 0F1");
}

TEST(Action, BAndICountAsOne) { EXPECT_EQ(expand("rank r { B I B }", {1, 3}), "0B0 0I1 0B2"); }

TEST(Action, WTakesTheOldestIWithoutOne) {
  EXPECT_EQ(expand("rank r { B I(0, 2) I W(0) W(0) }", {1, 3}), "0B0 0I2 0I1 0W2 0W1");
  EXPECT_EQ(expand("rank r { I I W(0, 0) W }"), "0I0 0I1 0W0 0W1");
}

TEST(Action, ABareWTakesTheOldestIOfAnyChunk) {
  EXPECT_EQ(expand("place v rank r { I(1) I(0) I(1) W W W }"), "1I0 0I0 1I1 1W0 0W0 1W1");
  EXPECT_EQ(expand("place v rank r { I(1) I(0) W(0) W }"), "1I0 0I0 0W0 1W0");
}

TEST(Action, AWBeforeItsIIsADeadlock) {
  EXPECT_EQ(verdictOf(readSched("rank r { F phase late { W } I }", {1, 1})),
            "deadlock 1:25: deadlock on rank 0\nrank 0: 0W0 (line 1, phase late) waits for "
            "0I0 (line 1), which rank 0 cannot finish before 0W0");
}

TEST(Action, MustLieWithinTheShape) {
  EXPECT_EQ(expand("rank r { F F F }"), "malformed 1:14: rank 0 runs one F too many: 0F2 (line 1) "
                                        "would follow the last of 2 microbatches");
  EXPECT_EQ(expand("rank r { F(r) }", {2, 1}),
            "syntax 1:10: F names chunk 1, but they are numbered from 0 to 0\n"
            "while evaluating rank 1, with 2 ranks, 2 stages, 1 microbatch");
  EXPECT_THAT(expand("rank r { B(0, -1) }"),
              StartsWith("syntax 1:10: B names microbatch -1, but they are numbered from 0 to 1"));
}

TEST(Overlap, JoinsAForwardAndABackward) {
  EXPECT_EQ(expand("place v rank r { F(0) | B(1)  I | F }"), "0F0|1B0 0I0|0F1");
  for (const std::string cell : {"F | F", "B | I", "F | W"})
    EXPECT_EQ(expand("rank r { " + cell + " }"),
              "syntax 1:12: an overlapped cell is one forward and one backward");
  EXPECT_EQ(expand("rank r { F | B | F }"),
            "syntax 1:16: an overlapped cell is one forward and one backward");
}

TEST(Loop, ExcludesItsEndAndMayRunNothing) {
  EXPECT_EQ(expand("rank r { for i in 1..3 { F(0, i) } }", {1, 4}), "0F1 0F2");
  EXPECT_EQ(expand("rank r { repeat 2 { F } repeat 0 { B } repeat -1 { B } }"), "0F0 0F1");
  EXPECT_EQ(expand("rank r { for i in 3..1 { B } F }"), "0F0");
}

TEST(Loop, AnEndlessOneRunsOutOfSteps) {
  EXPECT_THAT(expand("rank r { repeat 9223372036854775807 {} }"),
              StartsWith("limit 1:10: more than the limit of 100,000 evaluation steps"));
}

TEST(If, TakesOneBranch) {
  EXPECT_EQ(expand("rank r { if r == 0 { F } else if r == 1 { B } else { I } if 0 { W } }", {3, 1}),
            "0F0 / 1B0 / 2I0");
}

TEST(If, ABranchNeverTakenIsStillChecked) {
  EXPECT_EQ(expand("rank r { if 0 { F(typo) } }"), "syntax 1:19: unknown name 'typo'");
}

TEST(Let, HidesAnEarlierNameUntilItsBlockEnds) {
  EXPECT_EQ(expand("let n = 1 def first() = n\n"
                   "rank r { phase p { let n = n + 1 F(0, n) F(0, first()) } B(0, n) }",
                   {1, 3}),
            "0F2 0F1 0B1");
  EXPECT_EQ(expand("rank r { for i in 0..1 {} F(i) }"), "syntax 1:29: unknown name 'i'");
  EXPECT_EQ(expand("let and = 1"), "syntax 1:5: 'and' is a keyword, and cannot be a name");
}

TEST(Param, IsOverriddenFromOutside) {
  const std::string script = "param count = 1 let more = count + 1 rank r { F(0, more) }";
  EXPECT_EQ(expand(script, {1, 9}), "0F2");
  EXPECT_EQ(expand(script, {1, 9, {}, {{"count", 5}}}), "0F6");
  EXPECT_EQ(expand(script, {1, 9, {}, {{"cont", 5}}}),
            "usage: 'test.sched' has no param 'cont'; did you mean 'count'?");
  EXPECT_EQ(expand(script, {1, 9, {}, {{"more", 5}}}), "usage: 'test.sched' has no param 'more'");
  EXPECT_EQ(expand("param a = 1 param a = 2"), "syntax 1:19: there is a param 'a' already");
}

TEST(Require, FailsAsUsageInItsOwnWords) {
  const std::string script = R"(require ranks % 2 == 0, "an \"even\" # of ranks" rank r { F })";
  EXPECT_EQ(expand(script, {2, 1}), "0F0 / 1F0");
  EXPECT_EQ(expand(script, {3, 1}), "usage 1:1: an \"even\" # of ranks");
}

TEST(Pad, RaisesTheMicrobatchesAndDropsTheSurplus) {
  EXPECT_EQ(expand("let given = microbatches pad to 3 require given == 2, \"\"\n"
                   "rank r { F repeat microbatches - 1 { F | B } B }"),
            "0F0 0F1|0B0 0B1");
  EXPECT_EQ(expand("pad to 1 rank r { repeat microbatches { F } }"), "0F0 0F1");
  EXPECT_THAT(expand("pad to 9223372036854775807 rank r {}"),
              StartsWith("limit 1:1: more than the limit of 25,000,000 actions"));
}

TEST(Pad, DroppedActionsCountTowardsTheLimit) {
  EXPECT_THAT(verdictOf(readSched("pad to 2 rank r { repeat 25000001 { F(0, 1) } }", {1, 1})),
              StartsWith("limit 1:37: more than the limit of 25,000,000 actions"));
}

TEST(At, SortsByTimeAndLeavesTiesAsWritten) {
  EXPECT_EQ(expand("rank r { at 5: B(0, 1) at 2: F(0, 1) | B(0, 0) at 5: W(0, 0) at -1: F(0, 0) }"),
            "0F0 0F1|0B0 0B1 0W0");
  EXPECT_EQ(expand("rank r { at 1: F at 0: F }"), "0F1 0F0");
}

TEST(At, IsAllOrNothingWithinARank) {
  EXPECT_EQ(expand("rank r { if r == 0 { at 0: F } else { F } }", {2, 1}), "0F0 / 1F0");
  EXPECT_THAT(expand("rank r { at 0: F B }"),
              StartsWith("syntax 1:18: either every cell of a rank has an 'at', or none has"));
}

TEST(Squeeze, FillsIdleSlotsWithoutRaisingThePeak) {
  // Only the second ever holds two activations, which gives rank 0 the room to run ahead.
  const std::string script = "rank r { F B F B F B }";
  const std::string roomy = "rank r { if r == 0 { F B F F B B } else { F B F B F B } }";
  EXPECT_EQ(rowsOf(readSched(script + " squeeze", {2, 3})), rowsOf(readSched(script, {2, 3})));
  EXPECT_EQ(rowsOf(readSched(roomy + " squeeze", {2, 3})),
            "0F0 0F1 0B0 0F2 0B1 0B2 / 1F0 1B0 1F1 1B1 1F2 1B2");
}

TEST(Squeeze, RefusesOverlappedCells) {
  EXPECT_EQ(verdictOf(readSched("squeeze rank r { F F | B B }", {1, 2})),
            "syntax 1:1: 'squeeze' cannot move overlapped cells");
}

TEST(Syntax, LineEndsCommentsAndSemicolonsMeanNothing) {
  EXPECT_EQ(expand("# { \"\n;place\nlinear;rank\tr{;F;;F#B\n(0\n,\u00A00)B};# end"), "0F0 0F0 0B0");
}

TEST(Syntax, ErrorsSayWhatWasExpected) {
  EXPECT_EQ(expand(""), "syntax 1:1: a schedule needs a block 'rank NAME { ... }'");
  EXPECT_EQ(expand("rank r { repeat 2 { F }"), "syntax 1:8: this '{' is never closed");
  EXPECT_EQ(expand("rank r { repaet 2 { F } }"), "syntax 1:10: expected an action or a statement, "
                                                 "found 'repaet'; did you mean 'repeat'?");
  EXPECT_EQ(expand("rank r { f }"),
            "syntax 1:10: expected an action or a statement, found 'f'; did you mean 'F'?");
  EXPECT_EQ(expand("F"), "syntax 1:1: 'F' belongs inside 'rank'");
  EXPECT_EQ(expand("rank r { pad to 2 }"), "syntax 1:10: 'pad' belongs at the top level");
  EXPECT_EQ(expand("rank r {} rank s {}"),
            "syntax 1:11: a schedule has one 'rank' block; tell ranks apart with 'if'");
  EXPECT_EQ(expand("require 1, \"oops\n\""), "syntax 1:12: this string never ends");
  EXPECT_EQ(expand("let a ="), "syntax 1:8: expected an expression, found the end of the file");
  EXPECT_EQ(expand("require 1, \"é\" é"), "syntax 1:16: unexpected character 'é'");
}

TEST(Syntax, AnErrorShowsItsLineAndACaret) {
  std::string printed;
  llvm::raw_string_ostream out(printed);
  diagnosticOf(readSched("rank r {\n\trepeat rnks { F }\n}", {1, 1}).takeError()).print(out);
  EXPECT_EQ(printed, "test.sched:2:9: error: unknown name 'rnks'; did you mean 'ranks'? [syntax]\n"
                     "   repeat rnks { F }\n"
                     "          ^\n");
}

TEST(Syntax, FilesAreLimited) {
  EXPECT_THAT(expand("rank r {" + repeated("if 1 {", 100'000)),
              HasSubstr("more than the limit of 1,000 levels of nesting"));
  EXPECT_THAT(expand("rank r {" + repeated("if 1 {} else ", 100'000)),
              HasSubstr("more than the limit of 1,000 levels of nesting"));
  EXPECT_EQ(expand(std::string(limits::scriptBytes + 1, ' ')),
            "limit 1:1: more than the limit of 8,388,608 bytes in a .sched file");
  std::string phases = "rank r {";
  for (int phase = 0; phase <= limits::phases; ++phase)
    phases += text(" phase p{0} ", phase) + "{}";
  EXPECT_THAT(expand(phases), HasSubstr("more than the limit of 4,096 phase names"));
}

} // namespace
} // namespace schedc::test

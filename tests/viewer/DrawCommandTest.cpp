#include "tests/tools/Shell.h"

#include <gmock/gmock.h>

namespace schedc::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class DrawCommand : public testing::Test {
protected:
  Outcome shell(const std::string &line) const { return runShell(folder, line); }

  const ScratchFolder folder;
};

TEST_F(DrawCommand, EveryViewTakesATitleAWindowAndUnits) {
  const std::string draw = "schedc draw 1f1b -p 2 -m 8 --title Mine --window 6..9 --time-unit ms ";
  for (const char *view : {"> a.txt", "-o a.dot", "-o a.svg", "--graph -o a.dot"}) {
    const std::string drawing = shell("rm -f a.*; " + draw + view + " && cat a.*").out;
    EXPECT_THAT(drawing, HasSubstr("Mine")) << view;
    EXPECT_THAT(drawing, HasSubstr("Only 6 ms to 9 ms is shown.")) << view;
    EXPECT_THAT(drawing, HasSubstr("F2")) << view;
    EXPECT_THAT(drawing, Not(HasSubstr("F7"))) << view;
  }
}

TEST_F(DrawCommand, EveryViewButATraceTakesASecondTrack) {
  const std::string draw = "schedc draw 1f1b -p 2 -m 2 ";
  ASSERT_EQ(shell(draw + "-o run.json").status, 0);
  for (const char *view : {"> a.txt", "-o a.svg"}) {
    const auto drawing = [&](const char *flags) {
      return shell(draw + flags + view + " && cat a.*; rm a.*").out;
    };
    EXPECT_THAT(drawing("--against zbv "), HasSubstr("B: zbv.sched: 2 ranks"));
    EXPECT_THAT(drawing("--measured run.json "), HasSubstr("measured: makespan 9 s"));
  }
  EXPECT_EQ(shell(draw + "--against zbv -o a.pdf && head -c 5 a.pdf").out, "%PDF-");
}

TEST_F(DrawCommand, SaysWhatIsWrongWithItsFlags) {
  for (const auto &[flags, message] : {
           std::pair{"--window 3", "expected a start and an end, as in 2..3.5"},
           {"--window 3..2", "must end after it starts"},
           {"--window a..2", "'a' is not a number"},
           {"--window 9..", "holds none of the step, which runs from 0 to 9"},
           {"--time-unit h", "the units are s, ms, us, ns"},
           {"--memory-unit Gb", "the units are bytes, KiB"},
           {"--memory-unit GiB --memory-limit 2GiB", "as a plain number"},
           {"--against zbv -o a.json", "must end in .dot, .svg, .png, .pdf or .html"},
           {"--against zbv --graph", "excludes"},
       }) {
    const Outcome outcome = shell(std::string("schedc draw 1f1b -p 2 -m 2 ") + flags);
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST_F(DrawCommand, SizesAreGibibytesWhereverBytesAreKnown) {
  folder.write("plain.json", R"({"activation": 3221225472})");
  folder.write("bytes.json", R"({"activation": 3221225472, "in_bytes": true})");
  for (const std::string command :
       {"check 1f1b", "sim 1f1b", "compare 1f1b", "draw 1f1b", "tune", "tune --frontier"}) {
    const std::string line = "schedc " + command + " -p 1 -m 1 --costs ";
    EXPECT_THAT(shell(line + "plain.json").out, Not(HasSubstr("GiB"))) << command;
    EXPECT_THAT(shell(line + "bytes.json").out, HasSubstr(" 3 GiB")) << command;
    EXPECT_THAT(shell(line + "plain.json --memory-unit bytes").out, HasSubstr(" 3 GiB")) << command;
    if (command != "sim 1f1b") {
      EXPECT_THAT(shell(line + "plain.json --memory-limit 5GiB").out, HasSubstr(" 3 GiB"))
          << command;
    }
    if (command != "draw 1f1b") {
      EXPECT_THAT(shell(line + "bytes.json --json").out, HasSubstr("3221225472")) << command;
    }
  }
  const std::string tight = " -p 1 -m 1 --costs plain.json --memory-limit 2.99999GiB";
  EXPECT_THAT(shell("schedc check 1f1b" + tight).err,
              testing::AllOf(HasSubstr("needs 3 GiB"), HasSubstr("the memory limit is 2.999 GiB"),
                             HasSubstr("1 x 3 GiB of activations")));
  EXPECT_THAT(shell("schedc tune" + tight).err, HasSubstr("the least that would do is 3 GiB"));
}

} // namespace
} // namespace schedc::test

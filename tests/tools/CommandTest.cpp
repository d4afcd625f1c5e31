// The `schedc` command as scripts see it. DocsTest.cpp pins what it prints for people.

#include "tests/tools/Shell.h"

#include "llvm/Support/FormatVariadic.h"

#include <gmock/gmock.h>

#include <filesystem>

namespace schedc::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

/// The members of `object` that `keys` name, as JSON with a space between them.
std::string membersOf(const llvm::json::Object &object, const Words &keys) {
  std::string result;
  for (const std::string &key : keys)
    result += (result.empty() ? "" : " ") +
              (object.get(key) ? llvm::formatv("{0}", *object.get(key)).str() : "absent");
  return result;
}

/// The same for each object of the array `list`.
Words eachOf(const Outcome &outcome, const char *list, const Words &keys) {
  const llvm::json::Object json = outcome.json();
  Words result;
  for (const llvm::json::Value &each : *json.getArray(list))
    result.push_back(membersOf(*each.getAsObject(), keys));
  return result;
}

class Command : public testing::Test {
protected:
  Outcome shell(const std::string &line) const { return runShell(folder, line); }
  std::ptrdiff_t fileCount() const {
    return std::distance(std::filesystem::directory_iterator(folder.path()), {});
  }

  const ScratchFolder folder;
};

TEST_F(Command, CheckProvesRangesAndNamesTheSmallestShapeThatFails) {
  EXPECT_EQ(membersOf(shell("schedc check dualpipe -p 2..4 -m 1..8 --json").json(),
                      {"ok", "shapes", "skipped_shapes"}),
            "true 4 20");
  folder.write("short.sched", "rank r { repeat min(microbatches, 9 - ranks) { F } }");
  const Outcome failure = shell("schedc check short.sched -p 2..16 -m 1..6 --json");
  EXPECT_EQ(failure.status, 1);
  EXPECT_EQ(membersOf(failure.json(), {"ranks", "microbatches"}), "4 6");
  EXPECT_THAT(shell("schedc check 1f1b -p 2..16 -m 1..64 --memory-limit 4").err,
              HasSubstr("the smallest shape that fails is -p 5 -m 5"));
  for (const char *shape :
       {"-p 4..2 -m 1", "-p 0..2 -m 1", "-p 2.. -m 1", "-p 1..2", "-p 3 -m 1..9"})
    EXPECT_EQ(shell(std::string("schedc check dualpipe ") + shape).status, 2) << shape;
  EXPECT_THAT(shell("schedc check 1f1b -p 1..999 -m 1..999").err, HasSubstr("[limit]"));
}

TEST_F(Command, CompareCutsSequencesAndLeavesOutWhatCannotTakePart) {
  const auto rowsFor = [&](const std::string &flags) {
    return eachOf(shell("schedc compare --json " + flags), "schedules", {"name", "makespan"});
  };
  const auto lists = [](const char *name) { return testing::Contains(HasSubstr(name)); };
  EXPECT_THAT(rowsFor("-p 3 -m 4"), testing::Not(lists("chimera")));
  EXPECT_THAT(rowsFor("-p 2 -m 4"),
              testing::AllOf(lists("chimera"), testing::Not(lists("offload"))));
  folder.write("costs.json", R"({"host_bandwidth": 9, "time_scale": [1, 3]})");
  EXPECT_THAT(rowsFor("-p 1 -m 2 --costs costs.json"),
              testing::AllOf(lists("offload"), lists(R"("seq-1f1b" 12)"), lists(R"("1f1b" 12)")));
  EXPECT_EQ(rowsFor("seq-1f1b -p 3 -m 4 -D slices=4"), Words{R"("seq-1f1b" 13.5)"});
}

TEST_F(Command, EveryViewAndTargetTakesVersion2OrNamesWhatItCannot) {
  const std::string job = projectPath("tests/samples/program-v2.json") + " --costs " +
                          projectPath("tests/samples/costs-v2.json");
  for (const char *view : {"a.dot", "a.svg", "a.html", "a.json", "g.dot --graph"})
    EXPECT_EQ(shell("schedc draw " + job + " -o " + view).status, 0) << view;
  for (const char *file : {"a.dot", "a.svg", "a.json", "g.dot"})
    for (const char *action : {"0O1", "1D2", "1L3", "3R0"})
      EXPECT_THAT(readAll(folder.path(file)), HasSubstr(action)) << file;
  EXPECT_EQ(shell("schedc draw " + job + " --measured a.json -o b.html").status, 0);
  EXPECT_EQ(shell("schedc draw " + job + " --against 1f1b -o b.html").status, 0);
  EXPECT_THAT(shell("schedc compile " + job + " --to rows").out, StartsWith("0F0,0O0,0F1,"));
  EXPECT_EQ(eachOf(shell("schedc compile " + job + " --to torch-csv --json"), "errors", {"code"}),
            Words{R"("unsupported")"});
  EXPECT_EQ(membersOf(shell("schedc check " + job + " --json").json(), {"peak_host_memory"}),
            "[16,24,0]");
}

TEST_F(Command, CheckAndSimReportTheirFigures) {
  const Words shared = {"ok",     "errors",       "warnings",   "ranks",
                        "stages", "microbatches", "peak_memory"};
  const Outcome sim = shell("schedc sim 1f1b --ranks 2 --microbatches=3 --json");
  EXPECT_EQ(membersOf(shell("schedc check 1f1b -p2 -m 3 --json").json(), shared),
            "true [] [] 2 2 3 [2,1]");
  EXPECT_EQ(membersOf(sim.json(), shared), "true [] [] 2 2 3 [2,1]");
  EXPECT_EQ(membersOf(sim.json(), {"makespan", "span", "bubble", "busy", "idle", "messages"}),
            "12 12 0.25 [9,9] [3,3] 6");
  EXPECT_EQ(sim.err, "");
}

TEST_F(Command, EveryFailureHasItsStatusAndItsCodeInBothStyles) {
  folder.write("junk.csv", "1F2junk");
  folder.write("short.csv", "0F0,0I0");
  folder.write("stuck.csv", "0B0,0F0");
  folder.write("unpaired.csv", "0F0,0SEND_F0\n1F0");
  folder.write("costs.json", R"({"forward": -1})");
  const std::vector<std::tuple<std::string, int, std::string>> failures = {
      {"check junk.csv", 1, "syntax"},
      {"check costs.json", 1, "syntax"},
      {"sim 1f1b -p 2 -m 2 --costs costs.json", 1, "syntax"},
      {"sim short.csv", 1, "malformed"},
      {"draw stuck.csv", 1, "deadlock"},
      {"compare gpipe stuck.csv", 1, "deadlock"},
      {"compile unpaired.csv", 1, "mismatch"},
      {"check gpipe -p 2 -m 4 --memory-limit 3", 1, "memory"},
      {"check gpipe -p 100000 -m 1", 1, "limit"},
      {"compile forward-only -p 2 -m 2 --to torch-csv", 1, "unsupported"},
      {"", 2, "usage"},
      {"chek", 2, "usage"},
      {"check", 2, "usage"},
      {"check 1f1b", 2, "usage"},
      {"compare -p 2", 2, "usage"},
      {"compare -p 4 -m 8 -v 2000000", 1, "limit"},
      {"check absent.sched", 2, "usage"},
      {"check \"$(printf '\\377.csv')\"", 2, "usage"},
      {"check 1f1b -p 2 -m 2 --costs absent.json", 2, "usage"},
      {"check zbv -p 2 -m 2 -v 3", 2, "usage"},
      {"compile 1f1b -p 2 -m 2 --to pdf", 2, "usage"},
      {"compile 1f1b -p 2 -m 2 -o absent/file", 2, "usage"},
      {"draw 1f1b -p 2 -m 2 -o picture.bmp", 2, "usage"},
  };
  for (const auto &[arguments, status, code] : failures) {
    SCOPED_TRACE(arguments);
    const Outcome words = shell("schedc " + arguments);
    EXPECT_EQ(words.status, status);
    EXPECT_EQ(words.out, "");
    EXPECT_THAT(words.err, HasSubstr(" [" + code + "]\n"));
    const Outcome json = shell("schedc " + arguments + " --json");
    EXPECT_EQ(json.status, status);
    EXPECT_EQ(membersOf(json.json(), {"ok", "warnings"}), "false []");
    EXPECT_EQ(eachOf(json, "errors", {"code"}), Words{'"' + code + '"'});
  }
}

TEST_F(Command, ErrorsAndWarningsSayWhere) {
  folder.write("old.csv", "0F0,0B0,0W0\n1F0,1W0,1B0");
  const Outcome outcome = shell("schedc check old.csv --json");
  const Words place = {"code", "file", "line", "column", "rank", "action"};
  EXPECT_EQ(eachOf(outcome, "errors", place), Words{R"("deadlock" "old.csv" 2 5 1 "1W0")"});
  EXPECT_EQ(eachOf(outcome, "warnings", place), Words{R"("dialect" "old.csv" 1 9 absent absent)"});
}

TEST_F(Command, BadFlagsAreExplained) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"-p two", "-p,--ranks: 'two' is not a whole number"},
      {"-p 99999999999999999999", "-p,--ranks: '99999999999999999999' is too large"},
      {"--memory-limit nan", "--memory-limit: 'nan' is not a number"},
      {"--memory-limit 80G",
       "--memory-limit: 'G' is not a unit; the units are KiB, MiB, GiB, TiB, kB, MB, GB, TB"},
      {"--memory-limit=-1", "--memory-limit: cannot be negative"},
      {"-D depth", "-D: expected NAME=VALUE, found 'depth'"},
      {"--memory-limt", "unexpected '--memory-limt'; did you mean '--memory-limit'?"},
  };
  for (const auto &[flags, message] : mistakes)
    EXPECT_EQ(shell("schedc check 1f1b " + flags).err,
              "error: " + message + " [usage]\n  note: see `schedc check --help`\n");
}

TEST_F(Command, EveryMemoryLimitTakesAUnit) {
  // One activation is 1 KiB, which is more than 1 kB.
  folder.write("costs.json", R"({"activation": 1024})");
  const std::string flags = " -p 1 -m 1 --costs costs.json --json --memory-limit ";
  for (const std::string command : {"schedc check 1f1b", "schedc tune"}) {
    EXPECT_EQ(shell(command + flags + "1KiB").status, 0) << command;
    EXPECT_EQ(eachOf(shell(command + flags + "'1 kB'"), "errors", {"code"}), Words{R"("memory")"});
  }
  const std::string compare = "schedc compare 1f1b" + flags;
  EXPECT_EQ(eachOf(shell(compare + "1KiB"), "schedules", {"fits"}), Words{"true"});
  EXPECT_EQ(eachOf(shell(compare + "1kB"), "schedules", {"fits"}), Words{"false"});
}

TEST_F(Command, EveryKindOfOutputCanBePipedBackIn) {
  for (const std::string target : {"program", "torch-csv", "torch-comms-csv"})
    EXPECT_EQ(
        membersOf(
            shell("schedc compile zbv -p 4 -m 8 --to " + target + " | schedc sim - --json").json(),
            {"ok", "warnings", "makespan", "stall"}),
        "true [] 51 absent");
}

TEST_F(Command, AProductGoesToItsFileOrIntoTheJson) {
  const std::string compile = "schedc compile 1f1b -p 1 -m 1 ";
  EXPECT_EQ(shell(compile + "-o a.csv").out, "");
  EXPECT_EQ(readAll(folder.path("a.csv")), "0F0,0B0\n");
  EXPECT_EQ(membersOf(shell(compile + "--to torch-csv --json").json(), {"output"}),
            R"("0F0,0B0\n")");
  EXPECT_EQ(shell("echo first; " + compile + "--to torch-csv -o /dev/stdout").out,
            "first\n0F0,0B0\n");
}

TEST_F(Command, DrawWritesTheFormatThatTheNameAsksFor) {
  for (const auto &[name, start] : {std::pair{"a.dot", "digraph"},
                                    {"a.SVG", "<?xml"},
                                    {"a.png", "\x89PNG"},
                                    {"a.json", R"({"otherData")"}}) {
    EXPECT_EQ(shell(std::string("schedc draw zbv -p 2 -m 4 -o ") + name).status, 0);
    EXPECT_THAT(readAll(folder.path(name)), StartsWith(start));
  }
}

TEST_F(Command, ADeadlockIsDrawnAndStillFails) {
  folder.write("stuck.csv", "0B0,0F0");
  const Outcome outcome = shell("schedc draw stuck.csv --graph -o cycle.svg");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("note: the cycle is marked in 'cycle.svg'"));
  EXPECT_THAT(readAll(folder.path("cycle.svg")), HasSubstr("the cycle of waits"));
}

TEST_F(Command, ColourFollowsTheEnvironment) {
  const std::string draw = " schedc draw 1f1b -p 2 -m 2 | grep -c '48;5;'";
  EXPECT_EQ(shell("NO_COLOR= CLICOLOR_FORCE=" + draw).out, "0\n");
  EXPECT_EQ(shell("NO_COLOR= CLICOLOR_FORCE=1" + draw).out, "3\n");
  EXPECT_EQ(shell("NO_COLOR=1 CLICOLOR_FORCE=1" + draw).out, "0\n");
}

TEST_F(Command, TheSuggestedRepairWorksAsPrinted) {
  folder.write("it's mine.csv", "0F0,0RECV_B0,0SEND_F0,0B0\n1RECV_F0,1F0,1B0,1SEND_B0");
  for (const char *source : {"\"it's mine.csv\"", "-"}) {
    const std::string input = " < \"it's mine.csv\"";
    const std::string refusal = shell(std::string("schedc check ") + source + input).err;
    const std::string repair = llvm::StringRef(refusal).split('`').second.split('`').first.str();
    EXPECT_EQ(
        membersOf(shell(repair + input + " | schedc check - --json").json(), {"ok", "warnings"}),
        "true []")
        << refusal;
  }
}

TEST_F(Command, NoFailureLeavesAHalfWrittenFile) {
  const std::string old = folder.write("out.csv", "kept");
  const std::string large = "schedc compile 1f1b -p 8 -m 1000 -o out.csv";
  EXPECT_EQ(shell("schedc compile forward-only -p 2 -m 2 -o out.csv").status, 1);
  EXPECT_EQ(shell("schedc draw 1f1b -p 8 -m 4000 --full -o out.svg").status, 1);
  EXPECT_NE(shell("ulimit -c 0; ulimit -f 8; " + large).status, 0);
  EXPECT_EQ(readAll(old), "kept");
  EXPECT_EQ(fileCount(), 1);
}

TEST_F(Command, OutputThatIsLostIsAFailure) {
  const Outcome outcome = shell("schedc list > /dev/full");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("cannot write to standard output: No space left on device"));
}

TEST_F(Command, TwentyMillionActionsAreWithinTheLimits) {
  EXPECT_THAT(shell("schedc check 1f1b -p 64 -m 160000").out, StartsWith("ok: 64 ranks"));
}

TEST_F(Command, CompareGivesEachScheduleTheChunksThatItCanTake) {
  const Words ranking = eachOf(shell("schedc compare -p 4 -m 8 -v 4 --json"), "schedules",
                               {"name", "chunks", "makespan"});
  EXPECT_EQ(ranking.size(), 15U);
  EXPECT_THAT(ranking, testing::IsSupersetOf(
                           {R"("interleaved-1f1b" 4 26.25)", R"("zbv" 2 25.5)", R"("1f1b" 1 33)"}));
}

TEST_F(Command, CompareSaysWhatItLeavesOut) {
  EXPECT_THAT(shell("schedc compare -p 3 -m 8 --json").out,
              HasSubstr(R"("left_out":["chimera needs an even number of ranks",)"));
}

TEST_F(Command, AStageMayFeedThousandsOfOthersOrHaveThousandsOfCopies) {
  folder.write("fan.sched", "version 2 for s in 1..ranks { edge 0 -> s } rank r { F B }");
  EXPECT_THAT(shell("schedc sim fan.sched -p 30000 -m 1").out, HasSubstr("makespan 6,"));
  folder.write("copies.sched",
               "version 2 for r in 0..ranks { stage 0 on r takes r..r + 1 } rank r { F B }");
  EXPECT_THAT(shell("schedc check copies.sched -p 6000 -m 6000").out, StartsWith("ok"));
}

TEST_F(Command, CompareTakesItsShapeFromAFileAndRecutsLists) {
  folder.write("mine.csv", "0F0,0B0\n1F0,1B0");
  folder.write("layers.json", R"({"forward": [1, 2, 3, 4], "activation": [1, 1, 1, 5]})");
  EXPECT_EQ(eachOf(shell("schedc compare looped-bfs mine.csv --costs layers.json "
                         "--memory-limit 5 --json"),
                   "schedules", {"name", "makespan", "peak_memory", "messages", "fits"}),
            (Words{R"("mine.csv" 18 6 2 false)", R"("looped-bfs" 18 6 6 false)"}));
}

TEST_F(Command, CompareGivesAParamToTheSchedulesThatHaveIt) {
  folder.write("mine.sched", "param whole = 1 rank r { F if whole { B } else { I W } }");
  EXPECT_EQ(eachOf(shell("schedc compare gpipe mine.sched -p 2 -m 1 -D whole=0 --json"),
                   "schedules", {"makespan"}),
            (Words{"5", "6"}));
  EXPECT_THAT(shell("schedc compare gpipe -p 2 -m 1 -D whole=0").err,
              HasSubstr("none of these schedules has a param 'whole'"));
}

} // namespace
} // namespace schedc::test

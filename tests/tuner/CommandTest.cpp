// `schedc tune` as a user runs it.

#include "tests/support/Process.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>
#include <thread>

namespace schedc::test {
namespace {

using testing::HasSubstr;

/// Splits `flags` at spaces, and adds `more` as they are.
Words tuneCommand(llvm::StringRef flags, const Words &more = {}) {
  Words words = {programPath("schedc"), "tune"};
  for (const llvm::StringRef word : llvm::split(flags, ' '))
    words.push_back(word.str());
  llvm::append_range(words, more);
  return words;
}

Outcome runTune(llvm::StringRef flags, const Words &more = {}) {
  return run(tuneCommand(flags, more));
}

class TuneCommand : public testing::Test {
protected:
  static void expectSimAgrees(const llvm::json::Object &tuned, const std::string &source,
                              const std::string &costs) {
    const llvm::json::Object simulated =
        runSchedc({"sim", source, "--costs", costs, "--json"}).json();
    for (const char *key : {"ok", "stages", "makespan", "span", "bubble", "peak_memory"})
      EXPECT_TRUE(tuned.get(key) && *tuned.get(key) == *simulated.get(key)) << key;
  }

  const ScratchFolder folder;
  const std::string csv = folder.path("tuned.csv");
  const std::string program = folder.path("tuned.json");
};

TEST_F(TuneCommand, WritesWhatItReportsAndTakesTheChunksFromTheCosts) {
  const std::string costs =
      folder.write("costs.json", R"({"forward": [1, 2, 3, 4], "message": 0.1, "bandwidth": 1})");
  const llvm::json::Object tuned =
      runTune("-p 2 -m 8 --memory-limit 5 --iterations 300 --json", {"--costs", costs, "-o", csv})
          .json();
  expectSimAgrees(tuned, csv, costs);
  EXPECT_EQ(tuned.getString("placement"), "v");
  EXPECT_LE(tuned.getNumber("lower_bound"), tuned.getNumber("makespan"));
  EXPECT_EQ(runSchedc({"check", csv, "--costs", costs, "--memory-limit", "5"}).status, 0);
}

TEST_F(TuneCommand, RecutChoosesTheChunksAndWritesTheirCosts) {
  const std::string costs = folder.path("recut.json");
  const llvm::json::Object tuned =
      runTune("-p 4 -m 8 --json", {"--recut", costs, "-o", csv}).json();
  EXPECT_EQ(tuned.getInteger("stages"), 8);
  expectSimAgrees(tuned, csv, costs);
}

TEST_F(TuneCommand, AProgramCarriesTheTransfersOfTheCostsThatItWasTunedFor) {
  // A recut, so that the costs of the result are not those that were given.
  const std::string model =
      folder.write("model.json", R"({"forward": [1, 3, 2, 4], "message": 0.1, "bandwidth": 0.5})");
  const std::string costs = folder.path("recut.json");
  const llvm::json::Object tuned =
      runTune("-p 4 -m 8 -v 2 --memory-limit 4 --iterations 300 --json",
              {"--costs", model, "--recut", costs, "-o", program})
          .json();
  expectSimAgrees(tuned, program, costs);

  ASSERT_EQ(runSchedc({"compile", program, "-o", csv}).status, 0);
  EXPECT_EQ(runSchedc({"compile", csv, "--costs", costs}).out, readAll(program));
  const std::string blind = folder.write("blind.json", runSchedc({"compile", csv}).out);
  EXPECT_GT(runSchedc({"sim", blind, "--costs", costs, "--json"}).json().getNumber("makespan"),
            tuned.getNumber("makespan"));
}

TEST_F(TuneCommand, SaysOptimalAndNothingElseOffATerminal) {
  const Outcome outcome = runTune("-p 4 -m 8 --objective span --seconds 1e6");
  EXPECT_THAT(outcome.out,
              HasSubstr("optimal: no schedule with a linear placement has a smaller span"));
  EXPECT_EQ(outcome.err, "");
}

TEST_F(TuneCommand, WholeBackwardWritesNoHalvesAndQualifiesItsClaims) {
  EXPECT_THAT(runTune("-p 4 -m 8 --whole-backward", {"-o", csv}).out,
              HasSubstr("and whole backwards has a smaller makespan\nmakespan 33,"));
  EXPECT_THAT(readAll(csv), testing::MatchesRegex("[0-9FB,\n]+"));
  EXPECT_THAT(runTune("-p 4 -m 8 -v 2 --whole-backward --memory-limit 4 --iterations 0").out,
              HasSubstr("above the best possible with a v or loop placement and whole backwards, "
                        "within the memory limit and without offloading or recomputing\n"));
  EXPECT_THAT(runTune("-p 4 -m 8 --whole-backward --frontier --iterations 100").out,
              testing::ContainsRegex("\n +4 +33 +optimal"));
  EXPECT_EQ(runTune("-p 2 -m 2 --whole-backward --json").json().getBoolean("whole_backward"), true);
}

TEST_F(TuneCommand, OptimalNamesThePlacementsThatItCoversAndASourceBringsAnother) {
  const std::string costs = folder.write("costs.json", R"({"latency": 10})");
  EXPECT_THAT(runTune("-p 2 -v 2 -m 2", {"--costs", costs}).out,
              HasSubstr("optimal: no schedule with a v or loop placement has a smaller makespan\n"
                        "makespan 51,"));
  const std::string blocked = folder.write(
      "blocked.csv", "0F0,1F0,1B0,0B0,0F1,1F1,1B1,0B1\n2F0,3F0,3B0,2B0,2F1,3F1,3B1,2B1\n");
  const llvm::json::Object tuned =
      runTune("--iterations 300 --json", {blocked, "--costs", costs, "-o", csv}).json();
  EXPECT_LE(tuned.getNumber("makespan"), 38);
  expectSimAgrees(tuned, csv, costs);
}

TEST_F(TuneCommand, EvictionsAreCountedAndTheProgramKeepsToBothLimits) {
  const std::string costs = folder.write("costs.json", R"({"host_bandwidth": 2})");
  const llvm::json::Object tuned =
      runTune("-p 4 -m 8 -v 2 --memory-limit 3 --host-memory-limit 1 --offload --recompute "
              "--iterations 300 --json",
              {"--costs", costs, "-o", program})
          .json();
  expectSimAgrees(tuned, program, costs);
  EXPECT_GT(tuned.getInteger("offloaded"), 0);
  EXPECT_GT(tuned.getInteger("recomputed"), 0);
  for (const llvm::json::Value &peak : *tuned.getArray("peak_host_memory"))
    EXPECT_LE(peak.getAsNumber(), 1);
  EXPECT_EQ(runSchedc({"check", program, "--costs", costs, "--memory-limit", "3"}).status, 0);
}

TEST_F(TuneCommand, ACsvKeepsTheOrderThatPyTorchNeedsAndAProgramDoesNot) {
  const std::string costs = folder.write("costs.json", R"({"time_scale": [4, 1, 1, 1, 1, 4]})");
  const auto makespanInto = [&](const std::string &path) {
    return runTune("-p 3 -m 6 --iterations 500 --json", {"--costs", costs, "-o", path})
        .json()
        .getNumber("makespan");
  };
  EXPECT_LT(makespanInto(program), makespanInto(csv));
  EXPECT_EQ(runSchedc({"check", csv}).err, "");
}

TEST_F(TuneCommand, ADashPrintsTheScheduleAlone) {
  EXPECT_THAT(runTune("-p 1 -m 1 -o -").out, testing::AnyOf("0F0,0B0\n", "0F0,0I0,0W0\n"));
}

TEST_F(TuneCommand, TooLittleMemoryWritesNothing) {
  const Outcome outcome = runTune("-p 4 -m 8 --place v --memory-limit 1.5", {"-o", csv});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the least that would do is 2 [memory]"));
  EXPECT_FALSE(std::filesystem::exists(csv));
}

TEST_F(TuneCommand, CtrlCWritesTheBestSoFar) {
  // The command inherits this, so a signal that comes before its search is lost, not fatal.
  const auto former = std::signal(SIGINT, SIG_IGN);
  Process process(
      tuneCommand("-p 8 -m 32 --place v --memory-limit 5 --seconds 1e6 --json", {"-o", csv}));
  std::signal(SIGINT, former);
  for (int tries = 0; tries < 1000 && process.outSoFar().empty(); ++tries) {
    process.signal(SIGINT);
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  const Outcome outcome = process.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.json().getBoolean("interrupted"), true);
  expectSimAgrees(outcome.json(), csv, folder.write("costs.json", "{}"));
}

TEST_F(TuneCommand, TheFrontierIsATableAndAPicture) {
  const char *flags = "-p 4 -m 8 --frontier --iterations 100";
  EXPECT_THAT(runTune(flags, {"-o", folder.path("frontier.svg")}).out,
              testing::ContainsRegex("\n +4 +27 +optimal"));
  EXPECT_THAT(readAll(folder.path("frontier.svg")), HasSubstr("makespan against peak memory"));
  EXPECT_EQ(runTune(flags, {"--json"}).json().getArray("frontier")->size(), 4U);
}

TEST_F(TuneCommand, TheFrontierHasACurveForEachRecipeAndTheLibraryAsPoints) {
  const char *flags = "-p 4 -m 8 --frontier --offload --recompute --iterations 50";
  const std::string picture = folder.path("frontier.svg");
  const std::string tables = runTune(flags, {"-o", picture}).out;
  for (const std::string &shown : {tables, readAll(picture)})
    for (const char *name :
         {"keeping every activation", "with offloading", "with recomputing", "with both", "1f1b"})
      EXPECT_THAT(shown, HasSubstr(name));
  const llvm::json::Object json = runTune(flags, {"--json"}).json();
  EXPECT_EQ(json.getArray("curves")->size(), 4U);
  EXPECT_FALSE(json.getArray("library")->empty());
}

TEST_F(TuneCommand, MistakesAreNamedBeforeAnySearch) {
  const std::string three = folder.write("three.json", R"({"forward": [1, 2, 3]})");
  const std::vector<std::pair<Words, std::string>> mistakes = {
      {{"--place", "ring"}, "ring"},
      {{"--place", "linear", "-v", "2"}, "one chunk on each rank"},
      {{"--threads", "0"}, "from 1 to 256"},
      {{"-D", "depth=2"}, "no params"},
      {{"--host-memory-limit", "2"}, "--host-memory-limit requires --offload"},
      {{"1f1b", "--place", "v"}, "brings its own stages"},
      {{"--costs", three}, "3 stages, which 2 ranks cannot share evenly"},
      {{"-o", folder.path("tuned.svg")}, "tune writes a CSV"},
      {{"-o", folder.path("tuned.html")}, "tune writes a CSV"},
      {{"-o", folder.path("tuned.sched")}, "tune writes a CSV"},
      {{"-o", folder.path("absent/tuned.csv")}, "cannot write"},
      {{"--recut", "-"}, "need a file each"},
      {{"--frontier", "-o", csv}, "must end in .dot, .svg, .png or .pdf"},
      {{"--frontier", "-o", program}, "must end in .dot, .svg, .png or .pdf"},
      {{"--recut", csv, "-o", csv}, "a file each"},
  };
  for (const auto &[flags, message] : mistakes) {
    const Outcome outcome = runTune("-p 2 -m 4", flags);
    EXPECT_EQ(outcome.status, 2) << message;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
  EXPECT_THAT(runTune("-p 2").err, HasSubstr("tune needs a shape"));
  EXPECT_THAT(runTune("forward-only -p 2 -m 2").err, HasSubstr("has no backward"));
}

TEST_F(TuneCommand, RunningOutOfThreadsOrMemoryIsReported) {
  // In kilobytes: from room for a few of the threads' stacks to room for all, and some to spare.
  int refusals = 0;
  for (int limit = 80'000; limit < 260'000; limit += 6'000) {
    Words command = {"sh", "-c", R"(ulimit -s 8192; ulimit -v "$0"; exec "$@")",
                     std::to_string(limit)};
    llvm::append_range(
        command, tuneCommand("-p 4 -m 8 --memory-limit 3 --threads 16 --iterations 2 --json"));
    const Outcome outcome = run(command);
    ASSERT_THAT(outcome.status, testing::AnyOf(0, 1)) << "with " << limit;
    const llvm::json::Object json = outcome.json();
    for (const llvm::json::Value &error : *json.getArray("errors")) {
      EXPECT_EQ(error.getAsObject()->getString("code"), "limit");
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 0);
}

TEST_F(TuneCommand, TheExampleGoesFromAProfileBackToTraining) {
  if (!std::filesystem::exists(programPath("schedc-train")))
    GTEST_SKIP() << "the runtime is not built";
  const Outcome outcome = run({projectPath("examples/tune_from_profile.sh")},
                              {{"BIN", programPath("")}, {"STEPS", "3"}, {"WIDTH", "16"}});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  // The order of the work must not change what is learnt.
  const std::string loss = llvm::StringRef(outcome.out).rsplit(' ').second.trim().str();
  for (const char *name : {"1f1b", "zbv", "tuned"})
    EXPECT_THAT(outcome.out,
                testing::ContainsRegex(std::string("\n") + name + " +[0-9.]+ +[0-9.]+ +" + loss));
}

TEST_F(TuneCommand, TheBenchmarkSaysWhatItSkips) {
  const Outcome outcome =
      run({programPath("bench-tune"), folder.path(), "--only", "unequal-6", "--seconds", "0"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("skipped"), HasSubstr("random-unequal")));
}

} // namespace
} // namespace schedc::test

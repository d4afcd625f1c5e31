#include "tests/explainer/FakeTraces.h"
#include "tests/tools/Shell.h"

namespace schedc::test {
namespace {

using llvm::json::Object;

class Explain : public testing::Test {
protected:
  ScratchFolder folder;

  Outcome shell(const std::string &line) const { return runShell(folder, line); }
  Object jsonOf(const std::string &line) const {
    const Outcome outcome = shell(line + " --json");
    EXPECT_EQ(outcome.status, 0) << line << '\n' << outcome.out << outcome.err;
    return outcome.json();
  }
  static double numberIn(const Object &object, llvm::StringRef key) {
    return object.getNumber(key).value_or(-1);
  }
  static std::string textIn(const Object &object, llvm::StringRef key) {
    return object.getString(key).value_or("").str();
  }
  static std::string idleTimeIn(const Object &report) {
    std::string words;
    for (const llvm::json::Value &rank : *report.getArray("idle_by_cause"))
      for (const char *key : {"fill_and_drain", "unequal_stages", "order", "transfers",
                              "collectives", "host", "straggler"})
        words += text("{0:F4} ", numberIn(*rank.getAsObject(), key));
    return words;
  }

  /// Runs the command of each advice that has one to simulate, and returns the kinds in their
  /// order.
  std::vector<std::string> checkAdvice(const Object &report, double makespan) const {
    std::vector<std::string> kinds;
    double previous = makespan;
    for (const llvm::json::Value &value : *report.getArray("advice")) {
      const Object &advice = *value.getAsObject();
      const std::string &kind = kinds.emplace_back(textIn(advice, "kind"));
      const std::string command = textIn(advice, "command");
      const double gain = numberIn(advice, "gain");
      EXPECT_LE(gain, std::exchange(previous, gain));
      const Object shown = jsonOf(command);
      const llvm::json::Array *compared = shown.getArray("schedules");
      if (llvm::StringRef(command).contains(".html"))
        continue;
      EXPECT_NEAR(numberIn(compared ? *compared->front().getAsObject() : shown, "makespan"),
                  (kind == "microbatches" ? 2 : 1) * (makespan - gain), 1e-6 * makespan)
          << command;
    }
    return kinds;
  }
};

TEST_F(Explain, EachCommandShowsItsGain) {
  folder.write("it's $(my).json",
               R"({"forward": [1, 1, 1, 3], "backward": [2, 2, 2, 6], "latency": 0.5})");
  const Object report = jsonOf(R"(schedc explain 1f1b -p 4 -m 8 --costs "it's \$(my).json")");
  EXPECT_EQ(numberIn(report, "step_seconds"), 84);
  const std::vector<std::string> kinds = checkAdvice(report, 84);
  for (const char *kind : {"cut", "schedule", "microbatches", "tuning", "transfers"})
    EXPECT_THAT(kinds, testing::Contains(kind));
}

TEST_F(Explain, ACommandNeverChangesTheChunksOfThePresentSchedule) {
  folder.write("c.json", R"({"forward": [1, 1, 1, 1, 1, 1, 1, 4]})");
  const Object report = jsonOf("schedc explain interleaved-1f1b -p 2 -m 8 -v 4 --costs c.json");
  EXPECT_THAT(checkAdvice(report, numberIn(report, "step_seconds")), testing::Contains("schedule"));
  EXPECT_THAT(text("{0}", llvm::json::Value(Object(report))), HasSubstr("schedc compare zbv -p 2"));
}

TEST_F(Explain, AdviceKeepsToAMemoryLimit) {
  EXPECT_THAT(shell("schedc explain v-half -p 4 -m 8").out, HasSubstr("times the memory"));
  EXPECT_THAT(
      shell("schedc explain v-half -p 4 -m 8 --memory-limit 6").out,
      testing::AllOf(HasSubstr("within the memory limit"), Not(HasSubstr("times the memory"))));
  EXPECT_THAT(shell("schedc explain gpipe -p 1 -m 8").out, HasSubstr("Nothing that was tried"));
}

TEST_F(Explain, CostsThatCarryTheirModelGetASplitOfItsLayers) {
  jsonOf("schedc estimate --model " + projectPath("examples/models/llama-3-8b.json") +
         " --gpu h100-80gb --gpus 4 --tp 1 --pp 4 --micro-batch 1 --global-batch 8 --seq-len 2048 "
         "--split 11,7,7,7 --emit-costs costs.json");
  const Object report = jsonOf("schedc explain 1f1b -p 4 -m 8 --costs costs.json");
  EXPECT_THAT(checkAdvice(report, numberIn(report, "step_seconds")), testing::Contains("cut"));
  EXPECT_THAT(text("{0}", llvm::json::Value(Object(report))), HasSubstr("Split the layers as"));
}

TEST_F(Explain, TracesGiveFilesThatTheAdviceUses) {
  writeTraces({.forward = {10, 10, 10, 25}, .pause = 200}, folder);
  const Object report = jsonOf("schedc explain . --emit-costs c.json --emit-schedule s.csv");
  EXPECT_EQ(textIn(report, "schedule"), "1f1b");
  const double simulated = numberIn(jsonOf("schedc sim s.csv --costs c.json"), "makespan");
  EXPECT_NEAR(simulated, 0.690, 0.001);
  EXPECT_EQ(numberIn(report, "simulated_seconds"), simulated);
  EXPECT_THAT(checkAdvice(report, simulated), testing::Contains("straggler"));
  // The folder now holds the costs too.
  EXPECT_THAT(shell("schedc explain .").out,
              testing::AllOf(HasSubstr("what slows rank 1: its 1F3 took 21 times as long"),
                             HasSubstr("run explain again with --emit-costs costs.json\n")));
}

TEST_F(Explain, FindsAPoorOrderInTraces) {
  const std::string serial =
      folder.write("serial.sched", "place linear rank r { repeat microbatches { F B } }");
  writeTraces({.schedule = serial}, folder);
  const Object report =
      jsonOf("schedc explain rank-*.json --emit-costs c.json --emit-schedule s.csv");
  EXPECT_NEAR(numberIn(*report.getArray("idle_by_cause")->front().getAsObject(), "order"), 0.63,
              0.001);
  EXPECT_THAT(checkAdvice(report, numberIn(report, "simulated_seconds")),
              testing::Contains("schedule"));
}

TEST_F(Explain, ReadsTracesHoweverTheyWereSaved) {
  writeTraces({}, folder);
  const std::string plain = idleTimeIn(jsonOf("schedc explain ."));
  ASSERT_EQ(shell("gzip rank-0.json && iconv -t UTF-16 rank-1.json >wide && mv wide rank-1.json && "
                  R"(sed -i '1s/^/\xEF\xBB\xBF/; s/,/,\r\n/g' rank-2.json)")
                .status,
            0);
  EXPECT_EQ(idleTimeIn(jsonOf("schedc explain .")), plain);
  EXPECT_EQ(idleTimeIn(jsonOf("schedc explain rank-3.json rank-0.json.gz rank-2.json rank-1.json")),
            plain);
  EXPECT_THAT(shell("truncate -s 500 rank-0.json.gz; schedc explain .").err,
              HasSubstr("cannot read './rank-0.json.gz': unexpected end of file"));
}

TEST_F(Explain, OurOwnTraceGivesWhatItsSimulationDoes) {
  folder.write("costs.json", R"({"forward": 2, "latency": 0.25, "gather": 1, "reduce": 3,
                                 "host_bandwidth": 0.25, "overlap": 0.75})");
  for (const char *name :
       {"1f1b", "zbv", "dualpipe-v", "dualpipe", "seq-1f1b", "pipe-offload", "forward-only"}) {
    const std::string source = text("{0} -p 4 -m 8 --costs costs.json", name);
    jsonOf("schedc draw " + source + " -o trace.json");
    const Object report = jsonOf("schedc explain trace.json");
    EXPECT_EQ(textIn(report, "schedule"), name);
    EXPECT_EQ(idleTimeIn(report), idleTimeIn(jsonOf("schedc explain " + source))) << name;
  }
}

TEST_F(Explain, DrawsTracesOverTheirSimulation) {
  writeTraces({.schedule = "dualpipe-v", .hostDelay = 5}, folder);
  for (const char *name : {"step.html", "step.svg"}) {
    jsonOf(text("schedc explain rank-* -o {0}", name));
    EXPECT_THAT(
        readAll(folder.path(name)),
        testing::AllOf(HasSubstr("measured"), HasSubstr("predicted"), HasSubstr("8 stages")));
  }
  EXPECT_THAT(shell("schedc draw dualpipe-v -p 4 -m 8 --measured rank-0.json").err,
              HasSubstr("`schedc explain TRACE... -o FILE` draws those of all ranks"));
}

TEST_F(Explain, AProgramFileIsASource) {
  jsonOf("schedc compile zbv -p 2 -m 4 -o program.json");
  EXPECT_EQ(numberIn(jsonOf("schedc explain program.json"), "step_seconds"), 25);
}

TEST_F(Explain, RefusesFlagsThatWouldDoNothing) {
  writeTraces({}, folder);
  for (const char *words :
       {". -p 4", ". --costs c.json", ". --emit-costs no/c.json", ". --emit-costs -",
        "1f1b -p 2 -m 4 --emit-costs c.json", "rank-0.json absent.json"})
    EXPECT_EQ(shell(text("schedc explain {0}", words)).status, 2) << words;
  EXPECT_THAT(shell("schedc explain 1f1b -p 64 -m 10000").err,
              HasSubstr("actions in a step to explain"));
}

} // namespace
} // namespace schedc::test

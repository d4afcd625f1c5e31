// `schedc-train` and the examples, run as a user would: alone, as processes, and under faults.

#include "compiler/formats/CostsJson.h"
#include "runtime/Errors.h"
#include "tests/runtime/Launch.h"

#include "llvm/ADT/StringExtras.h"

#include <gmock/gmock.h>

#include <csignal>
#include <thread>

namespace schedc::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

Words trainer(const std::string &arguments) {
  Words words = {programPath("schedc-train")};
  for (const llvm::StringRef word : llvm::split(arguments, ' '))
    words.push_back(word.str());
  return words;
}

Words operator+(Words words, const Words &more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

void expectExactGradients(const Outcome &outcome) {
  ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_LE(outcome.json().getNumber("max_relative_error").value_or(1), 1e-10);
}

const std::string small = " --width 8 --length 6 --rows 1 --steps 2 --check-gradients --json";

TEST(TrainCommand, TheLossFallsOnRealText) {
  const Outcome outcome =
      run(trainer("zbv -p 2 -m 2 --steps 25 --width 32 --length 16 --json --text") +
          Words{projectPath("README.md")});
  ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  const llvm::json::Object json = outcome.json();
  const llvm::json::Array &losses = *json.getArray("losses");
  ASSERT_EQ(losses.size(), 25U);
  EXPECT_LT(losses.back().getAsNumber().value_or(99), losses.front().getAsNumber().value_or(0) - 1);
  EXPECT_GT(json.getNumber("step_seconds").value_or(0), 0);
}

TEST(TrainCommand, RunsAPyTorchUsersSchedule) {
  SKIP_WITHOUT_SHARED_DATA();
  expectExactGradients(run(trainer("--steps 1 --check-gradients --json") +
                           Words{sharedPath("schedules/public/torchtitan-custom.csv")}));
}

TEST(TrainCommand, TunedStepsLearnWhatUntunedOnesDo) {
  const auto lossesOf = [](const std::string &flags) {
    const Outcome outcome = run(trainer("gpipe -p 2 -m 4 --width 8 --steps 4 --json" + flags));
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    const llvm::json::Object json = outcome.json();
    std::vector<double> losses;
    for (const llvm::json::Value &loss : *json.getArray("losses"))
      losses.push_back(loss.getAsNumber().value_or(0));
    return losses;
  };
  EXPECT_THAT(lossesOf(" --tune-steps"),
              testing::Pointwise(testing::DoubleNear(1e-4), lossesOf("")));
}

TEST(TrainCommand, ChecksShardedReplicas) {
  expectExactGradients(
      run(trainer("zb-h1 -p 2 -m 2 --model tied --data-parallel 2 --shard-parameters" + small)));
}

TEST(TrainCommand, WritesAProfileAndATrace) {
  const ScratchFolder folder;
  const Outcome outcome =
      run(trainer("zb-h1 -p 2 -m 4 --model unequal --steps 3 --rows 16") +
          Words{"--profile", folder.path("costs.json"), "--trace", folder.path("trace.json")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;

  const Costs costs = orThrow(loadCosts(folder.path("costs.json"), 2, ListLength::Exact, 4));
  EXPECT_EQ(costs.stages[0].message, 16 * 64 * sizeof(float));
  EXPECT_GT(costs.stages[1].activation, 2 * costs.stages[0].activation);
  EXPECT_GT(costs.stages[1].staticMemory, 2 * costs.stages[0].staticMemory);
  EXPECT_GT(costs.stages[1].retained, 0);
  EXPECT_GT(costs.stages[1].backwardWeight, 0);
  EXPECT_THAT(readAll(folder.path("trace.json")),
              AllOf(HasSubstr("\"1W3\""), HasSubstr("\"0SEND_F0\""), HasSubstr("\"idle\"")));
}

TEST(TrainCommand, RefusesBadInputInOneMessage) {
  const auto expectRefusal = [](const std::string &arguments, int status,
                                const std::string &message) {
    const Outcome outcome = run(trainer(arguments), {{"CUDA_VISIBLE_DEVICES", ""}});
    EXPECT_EQ(outcome.status, status);
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(llvm::StringRef(outcome.err).count('\n'), 1U) << outcome.err;
  };
  expectRefusal("1f1b -p 2 -m 2 --device cuda", 2, "cannot use CUDA");
  expectRefusal("1f1b -p 2 -m 2 --model transfomer", 2, "did you mean 'transformer'?");
  expectRefusal("1f1b -p 2 -m 2 --transport gloo", 2, "WORLD_SIZE is not set");
  expectRefusal("1f1b -p 2 -m 2 --text /dev/null", 2, "is empty");
}

TEST(TrainCommand, RefusesABadOutputPathBeforeItTrains) {
  const ScratchFolder folder;
  for (const char *flag : {"--trace", "--profile"}) {
    const Outcome outcome = run(trainer("1f1b -p 2 -m 2") + Words{flag, folder.path("no/t.json")});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr("no/t.json': No such file or directory"));
    EXPECT_EQ(outcome.out, "");
  }
}

TEST(TrainCommand, WarnsOfALossThatIsNotFinite) {
  const Outcome outcome = run(trainer("1f1b -p 2 -m 2 --steps 3 --learning-rate 1e30"));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("warning: the loss is not finite at step 2"));
}

TEST(TrainCommand, TrainsUnderTorchrun) {
  expectExactGradients(
      run(Words{SCHEDC_PYTHON, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node",
                "4", "--master-addr", "127.0.0.1", "--master-port", std::to_string(freePort())} +
          trainer("1f1b -p 4 -m 8 --transport gloo" + small)));
}

TEST(TrainCommand, TrainsAMeshStartedByHand) {
  std::list<Process> ranks = startRanks(
      4, [](int) { return trainer("zbv -p 2 -m 3 --data-parallel 2 --transport gloo" + small); });
  expectExactGradients(ranks.front().wait());
  ranks.pop_front();
  for (Process &rank : ranks)
    EXPECT_EQ(rank.wait().status, 0);
}

/// Signals one of three ranks as they train, and expects the other two to say where they were.
void expectSurvivorsExplain(int victim, int signal, const std::string &cause) {
  std::list<Process> ranks = startRanks(
      3, [](int) { return trainer("1f1b -p 3 -m 200 --model mlp --steps 1000000 --timeout 15"); });
  for (int tries = 0; tries < 6000 && ranks.front().outSoFar().find("step") == std::string::npos;
       ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  ASSERT_THAT(ranks.front().outSoFar(), HasSubstr("step"));
  std::next(ranks.begin(), victim)->signal(signal);
  int place = 0;
  for (Process &rank : ranks) {
    if (place++ == victim)
      continue;
    const Outcome outcome = rank.wait(60);
    EXPECT_EQ(outcome.status, 1) << outcome.err;
    const std::string inAStep = R"(.*\(1f1b.sched:[0-9]+:[0-9]+, phase [a-z]+\) (to|from))";
    EXPECT_THAT(outcome.err, ContainsRegex("error: rank [0-9] (" + inAStep +
                                           "|.* gathering results with) rank [0-9]"));
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
}

TEST(TrainCommand, SurvivorsOfAKilledRankExplain) { expectSurvivorsExplain(1, SIGKILL, ""); }
TEST(TrainCommand, SurvivorsOfAStoppedRankExplain) {
  expectSurvivorsExplain(2, SIGSTOP, "timed out after 15 s");
}
TEST(TrainCommand, SurvivorsOfTheKilledStoreServerExplain) {
  expectSurvivorsExplain(0, SIGKILL, "");
}
TEST(TrainCommand, SurvivorsOfTheStoppedStoreServerExplain) {
  expectSurvivorsExplain(0, SIGSTOP, "");
}

TEST(TrainCommand, ProcessesWithDifferentProgramsSaySo) {
  for (Process &rank : startRanks(2, [](int place) {
         return trainer(place == 0 ? "1f1b -p 2 -m 4" : "gpipe -p 2 -m 4");
       })) {
    const Outcome outcome = rank.wait();
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("the programs differ"), HasSubstr("1f1b.sched"),
                                   HasSubstr("gpipe.sched")));
  }
}

TEST(TrainCommand, ARankThatNobodyJoinsGivesUp) {
  const Outcome outcome =
      run(trainer("1f1b -p 2 -m 2 --timeout 1"), {{"RANK", "1"},
                                                  {"WORLD_SIZE", "2"},
                                                  {"MASTER_ADDR", "127.0.0.1"},
                                                  {"MASTER_PORT", std::to_string(freePort())}});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("process 1 of 2 could not meet the others at 127.0.0.1:"));
}

TEST(Examples, TheTrainerLearnsOnTwoProcesses) {
  std::list<Process> ranks =
      startRanks(2, [](int) { return Words{programPath("example-trainer")}; });
  const Outcome outcome = ranks.front().wait(); // On a V, the loss is on rank 0.
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("step 0: loss 0\\.[1-9]"),
                                 ContainsRegex("step 100: loss 0\\.0[0-4]")));
  EXPECT_EQ(ranks.back().wait().status, 0);
}

TEST(Examples, TheDocsOutlineIsOfTheTrainer) {
  const std::string page = readAll(projectPath("docs/runtime.md"));
  const llvm::StringRef outline =
      llvm::StringRef(page).split("```cpp\n").second.split("\n```").first;
  ASSERT_FALSE(outline.empty());
  for (const llvm::StringRef part : llvm::split(outline, "\n...\n"))
    EXPECT_THAT(readAll(projectPath("examples/trainer.cpp")), HasSubstr(part.str()));
}

TEST(Examples, ScatterAndGatherPrintWhatTheDocsShow) {
  const Outcome outcome = run({programPath("example-scatter-gather")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("after gatherResults"));
  EXPECT_THAT(readAll(projectPath("docs/runtime.md")), HasSubstr(outcome.out));
}

} // namespace
} // namespace schedc::test

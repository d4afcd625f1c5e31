#include "tests/planner/Examples.h"
#include "tests/support/Process.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {
namespace {

using test::Outcome;
using test::Words;

/// Runs `command` on Llama 8B and eight GPUs. `flags` are split at spaces, and `more` is not.
Outcome runOn8B(const std::string &command, llvm::StringRef flags, const Words &more = {}) {
  Words words = {command,  "--model", modelPath("llama-3-8b"), "--gpu", "h100-80gb",
                 "--gpus", "8",       "--global-batch",        "16",    "--seq-len",
                 "4096"};
  for (const llvm::StringRef flag : llvm::split(flags, ' '))
    words.push_back(flag.str());
  words.insert(words.end(), more.begin(), more.end());
  return test::runSchedc(words);
}

double numberIn(const Outcome &outcome, llvm::StringRef key) {
  return outcome.json().getNumber(key).value();
}

TEST(EstimateCommand, EmitsCostsThatSimAgreesWith) {
  const test::ScratchFolder folder;
  const std::string costs = folder.path("costs.json");
  const Outcome estimate =
      runOn8B("estimate", "--tp 2 --pp 4 --chunks 2 --micro-batch 1 --json --emit-costs", {costs});
  ASSERT_EQ(estimate.status, 0) << estimate.out;
  const Outcome sim = test::runSchedc(
      {"sim", "interleaved-1f1b", "-p", "4", "-m", "16", "--costs", costs, "--json"});
  EXPECT_EQ(numberIn(sim, "makespan"), numberIn(estimate, "makespan"));
  EXPECT_DOUBLE_EQ(numberIn(estimate, "tokens_per_second_per_gpu"),
                   16 * 4096 / 8.0 / numberIn(estimate, "step_seconds"));
  EXPECT_NEAR(numberIn(estimate, "mfu"), 0.45, 0.2);
  EXPECT_EQ(estimate.json().getArray("peak_memory_gib")->size(), 4U);
}

TEST(EstimateCommand, PrintsCostsAloneWhenTheyGoToStandardOutput) {
  EXPECT_THAT(runOn8B("estimate", "--tp 2 --pp 4 --micro-batch 1 --emit-costs -").out,
              testing::StartsWith("{\n  \"forward\""));
}

TEST(EstimateCommand, WarnsOfALayoutThatDoesNotFit) {
  const Outcome outcome = runOn8B("estimate", "--tp 1 --pp 1 --micro-batch 1");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, HasSubstr("activations"));
  EXPECT_THAT(outcome.err, HasSubstr("does not fit: rank 0 needs"));
}

TEST(EstimateCommand, TakesItsChunksAndPredictionLayersFromALayout) {
  const auto run = [](const char *layout, const char *more = "--etp=1") {
    return test::runSchedc({"estimate", "--model", modelPath("deepseek-v3"), "--gpu=h100-80gb",
                            "--gpus=2", "--pp=2", "--global-batch=4", "--seq-len=4096", "--json",
                            "--split", layout, more});
  };
  const Outcome with = run("Et*21||t*40m|L");
  EXPECT_THAT(with.out, HasSubstr(R"("split":[21,0,40,0])"));
  EXPECT_EQ(numberIn(with, "chunks"), 2);
  EXPECT_EQ(numberIn(with, "prediction_stage"), 2);
  EXPECT_GT(numberIn(with, "prediction_parameters"), 0);

  const Outcome without = run("Et*21||t*40|L");
  EXPECT_THAT(without.out, HasSubstr("the layout has 0 m"));
  EXPECT_EQ(numberIn(without, "prediction_parameters"), 0);
  EXPECT_LT(numberIn(without, "step_seconds"), numberIn(with, "step_seconds"));
  EXPECT_EQ(numberIn(run("Et*21||t*40m|L", "--prediction-layers=0"), "step_seconds"),
            numberIn(without, "step_seconds"));
}

TEST(EstimateCommand, WarnsOfSettingsThatCanHaveNoEffect) {
  const std::string plain = "--tp 4 --pp 2 --json";
  const Outcome expected = runOn8B("estimate", plain + " --ep 1 --etp 1 --dispatcher alltoall");
  EXPECT_THAT(expected.out, HasSubstr(R"("warnings":[])"));
  for (const char *flags : {"--etp 2", "--ep-overlap", "--dispatcher deepep",
                            "--recompute mla_up_proj", "--offload expert_fc1"}) {
    const Outcome outcome = runOn8B("estimate", plain + " " + flags);
    EXPECT_THAT(outcome.out, HasSubstr("has no effect")) << flags;
    EXPECT_EQ(numberIn(outcome, "step_seconds"), numberIn(expected, "step_seconds")) << flags;
  }
  // A degree of parallelism that cannot be had is a mistake in the layout.
  EXPECT_THAT(runOn8B("estimate", "--ep 2").err,
              HasSubstr("does not divide the model's 0 experts"));
}

TEST(EstimateCommand, TakesSchedulesThatRecomputeOrOffload) {
  const test::ScratchFolder folder;
  const auto run = [&](const std::string &forward, const std::string &backward) {
    const std::string path = folder.write(
        "my.sched", text("version 2 place linear rank r {{ repeat microbatches {{ {0} } "
                         "repeat microbatches {{ {1} } }",
                         forward, backward));
    return runOn8B("estimate", "--tp 4 --pp 2 --json --schedule", {path});
  };
  const auto onFirstRank = [](const Outcome &outcome, llvm::StringRef key) {
    return outcome.json().getArray(key)->front().getAsNumber().value();
  };
  const Outcome plain = run("F", "B");
  const Outcome recomputing = run("F", "R B");
  const Outcome offloading = run("F O D", "L B");
  for (const Outcome *saving : {&recomputing, &offloading}) {
    ASSERT_EQ(saving->status, 0) << saving->out;
    EXPECT_LT(onFirstRank(*saving, "peak_memory_gib"), onFirstRank(plain, "peak_memory_gib"));
    EXPECT_GT(numberIn(*saving, "step_seconds"), numberIn(plain, "step_seconds"));
  }
  EXPECT_EQ(onFirstRank(recomputing, "peak_host_memory_gib"), 0);
  EXPECT_GT(onFirstRank(offloading, "peak_host_memory_gib"), 0);
}

TEST(EstimateCommand, RefusesMistakes) {
  for (const auto &[flags, message] :
       {std::pair{"--tp 0", "must be from 1"},
        {"--pp 3", "does not divide 8 GPUs"},
        {"--recompute some", "none|selective|full"},
        {"--pp 8 --chunks 5", "cannot fill 40 stages"},
        {"--pp 2 --schedule forward-only", "trains nothing"},
        {"--pp 2 --schedule gpipe --chunks 2", "-v is --chunks"},
        {"--pp 2 --schedule seq-1f1b", "cannot cost slices"},
        {"--pp 2 --split Et*32L", "1 stage, which pp 2 does not divide"},
        {"--pp 2 --chunks 2 --split Et*16|t*16L", "pp x chunks is 2 x 2"},
        {"--pp 2 --split Et*16|t*15L", "covers 31 layers"},
        {"--offload mlp", "cannot offload 'mlp'"},
        {"--profile-layers 2", "requires --profile"},
        {"--pp 2 --split 16,15", "covers 31 layers"},
        {"--pp 2 --split best", "even, layers or half-layers"}}) {
    const Outcome outcome = runOn8B("estimate", flags);
    EXPECT_GT(outcome.status, 0) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST(PlanCommand, WritesFilesThatReproduceItsWinner) {
  const test::ScratchFolder folder;
  const Outcome plan =
      runOn8B("plan", "--tp 1 --cp 1 --pp 4 --micro-batch 1 --top 1 --split half-layers --json -o",
              {folder.path("my plan")});
  ASSERT_EQ(plan.status, 0) << plan.out;
  const Outcome sim = test::runSchedc({"sim", folder.path("my plan/schedule.csv"), "--costs",
                                       folder.path("my plan/costs.json"), "--json"});
  EXPECT_EQ(numberIn(sim, "makespan"), numberIn(plan, "makespan"));
  EXPECT_GT(numberIn(plan, "gain"), 0);
  EXPECT_THAT(test::readAll(folder.path("my plan/torchtitan.toml")), HasSubstr("\"layers.31\""));
  EXPECT_THAT(test::readAll(folder.path("my plan/megatron.args")),
              HasSubstr("--pipeline-model-parallel-layout E"));
}

TEST(PlanCommand, WritesAProgramThatTakesThePromisedTime) {
  const test::ScratchFolder folder;
  const Outcome plan =
      runOn8B("plan", "--tp 1 --cp 1 --pp 4 --micro-batch 1 --top 1 --json -o", {folder.path()});
  ASSERT_EQ(plan.status, 0) << plan.out;
  const auto simulate = [&](const std::string &source) {
    return test::runSchedc({"sim", source, "--costs", folder.path("costs.json"), "--json"});
  };
  const std::string program = folder.path("program.json");
  EXPECT_TRUE(llvm::is_contained(*plan.json().getArray("files"), llvm::json::Value(program)));
  const Outcome sim = simulate(program);
  EXPECT_EQ(numberIn(sim, "makespan"), numberIn(plan, "makespan"));
  EXPECT_EQ(sim.out, simulate(folder.path("schedule.csv")).out); // Its memory and its span too.

  // What a runtime makes of the CSV if it is given no costs.
  const Outcome blind = test::runSchedc({"compile", folder.path("schedule.csv")});
  EXPECT_GT(numberIn(simulate(folder.write("blind.json", blind.out)), "makespan"),
            numberIn(plan, "makespan"));
}

TEST(PlanCommand, WritesMegatronsFlagsThatReadBackToItsEstimate) {
  for (const auto &[model, flags] :
       {std::pair{"llama-3-8b", "--tp 2 --pp 4 --chunks 2"},
        {"llama-3-8b", "--tp 4 --pp 2 --recompute 3 --precision fp8 --no-flash-attention "
                       "--no-sequence-parallel --optimizer-sharding none --cuda-graphs full"},
        {"llama-3-8b", "--tp 4 --pp 2 --recompute full --precision fp16 --prediction-layers 1"},
        {"llama-3-8b", "--tp 2 --pp 1 --optimizer-sharding zero1 --prediction-layers 2"},
        {"mixtral-8x7b", "--tp 2 --pp 2 --chunks 2 --ep 8 --etp 1 --ep-overlap --precision mxfp8 "
                         "--dispatcher hybridep --cuda-graphs partial "
                         "--recompute layernorm,moe_act --offload expert_fc1"}}) {
    SCOPED_TRACE(flags);
    const test::ScratchFolder folder;
    const auto run = [&](Words words, llvm::StringRef more) {
      words.insert(words.end(),
                   {"--model", modelPath(model), "--gpu=b200-180gb", "--gpus=16", "--json"});
      for (const llvm::StringRef flag : llvm::split(more, ' '))
        words.push_back(flag.str());
      const Outcome outcome = test::runSchedc(words);
      EXPECT_EQ(outcome.status, 0) << outcome.out;
      return outcome.json();
    };
    const llvm::json::Object plan = run({"plan", "--global-batch=32", "--seq-len=2048", "--top=1",
                                         "--trainer=megatron", "--no-tune", "-o", folder.path()},
                                        flags);
    const llvm::json::Object estimate =
        run({"estimate", "--megatron-args", folder.path("megatron.args")}, "--json");
    ASSERT_TRUE(plan.get("split") && estimate.get("split"));
    for (const char *key : {"step_seconds", "peak_memory_gib", "split"})
      EXPECT_EQ(text("{0}", *estimate.get(key)), text("{0}", *plan.get(key))) << key;
  }
}

TEST(PlanCommand, RefusesMistakes) {
  const test::ScratchFolder folder;
  EXPECT_THAT(runOn8B("plan", "--profile p.json").err, HasSubstr("give --tp, --cp"));
  EXPECT_THAT(test::runSchedc({"plan", "--model", modelPath("mixtral-8x7b"), "--gpu", "h100-80gb",
                               "--gpus=64", "--global-batch=64", "--seq-len=4096", "--tp=1",
                               "--cp=1", "--micro-batch=1", "--recompute=none", "--profile=p.json"})
                  .err,
              HasSubstr("give --ep"));
  EXPECT_THAT(runOn8B("plan", "--pp 1 -o", {folder.write("file", "")}).err,
              HasSubstr("cannot write"));
}

} // namespace
} // namespace schedc::planner

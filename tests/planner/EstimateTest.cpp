#include "planner/pricing/Collectives.h"
#include "tests/planner/Examples.h"
#include "tools/bench/estimate/PublishedRuns.h"

namespace schedc::planner {
namespace {

TEST(Workload, FollowsThePublishedFormulasForGpt) {
  Training training = trainingOf("gpt2-xl", 5, 2, 1024);
  training.hasFlashAttention = training.hasSequenceParallelism = false;
  const auto layer = [&](int tensor, Recompute recompute) {
    return workloadOf(training, {.tensor = tensor, .microBatch = 2, .recompute = recompute})
        .layersLoad(0, 2);
  };
  const double s = 1024, h = 1600, a = 25, t = 5, sbh = s * 2 * h;
  EXPECT_DOUBLE_EQ(layer(5, Recompute::none()).forwardFlops, sbh * (24 * h + 4 * s) / t);
  EXPECT_DOUBLE_EQ(layer(5, Recompute::none()).activation,
                   sbh * (10 + 24 / t + 5 * a * s / (h * t)));
  training.hasSequenceParallelism = true;
  EXPECT_DOUBLE_EQ(layer(5, Recompute::selective()).activation, sbh * 34 / t);
  EXPECT_DOUBLE_EQ(layer(5, Recompute::full()).activation, sbh * 2 / t);
  EXPECT_DOUBLE_EQ(layer(5, Recompute::full()).retained, sbh * 32 / t);
}

TEST(Workload, StateIsEighteenBytesAParameterBeforeSharding) {
  for (const char *name : {"gpt2-xl", "llama-3-8b", "mixtral-8x7b"}) {
    const Training training = trainingOf(name, 8, 8, 1024);
    const auto bytesEach = [&](Sharding sharding) {
      return workloadOf(training, {.sharding = sharding}).whole().state /
             (training.model.parameters() - training.model.otherParameters);
    };
    EXPECT_NEAR(bytesEach(Sharding::None), 18, 1e-9) << name;
    EXPECT_NEAR(bytesEach(Sharding::Zero1), 6 + 12.0 / 8, 1e-9) << name;
    EXPECT_NEAR(bytesEach(Sharding::Fsdp), 16.0 / 8, 1e-9) << name;
  }
}

TEST(Workload, ExpertParallelismTradesMemoryForTraffic) {
  const Training training = trainingOf("mixtral-8x7b", 8, 8);
  const Load whole = workloadOf(training, {}).layersLoad(1, 1);
  const Load spread = workloadOf(training, {.expert = 8}).layersLoad(1, 1);
  EXPECT_NEAR(spread.state / whole.state, 1.0 / 8, 1e-3);
  EXPECT_EQ(spread.forwardFlops, whole.forwardFlops);
  EXPECT_EQ(whole.communication, 0);
  EXPECT_GT(spread.communication, 0);
}

TEST(Workload, ContextParallelismSharesOutASequence) {
  const Training training = trainingOf("llama-3-8b", 4, 4);
  const Load whole = workloadOf(training, {}).layersLoad(0, 1);
  const Load quarter = workloadOf(training, {.context = 4}).layersLoad(0, 1);
  EXPECT_DOUBLE_EQ(quarter.activation, whole.activation / 4);
  EXPECT_DOUBLE_EQ(quarter.forwardFlops, whole.forwardFlops / 4);
  EXPECT_GT(quarter.communication, 0);
}

TEST(Collectives, AreSlowerBetweenNodes) {
  const Training training = trainingOf("llama-3-8b", 64, 64);
  EXPECT_EQ(Group(training, 1, 8).gather(1e9), 0);
  EXPECT_NEAR(Group(training, 8, 8).gather(1e12) / Group(training, 8, 1).gather(1e12), 450.0 / 50,
              0.01);
}

TEST(Estimate, ItemsAddUpOnEveryRank) {
  const Layout layout{.tensor = 4,
                      .context = 2,
                      .pipeline = 4,
                      .recompute = Recompute::full(),
                      .sharding = Sharding::Zero1};
  const Estimate estimate = estimateOf(trainingOf("llama-3-70b", 64, 32), layout, "zbv");
  for (const auto &[time, memory, peak, onHost] : estimate.ranks) {
    EXPECT_NEAR(time.layers + time.embedding + time.head + time.recomputation + time.communication +
                    time.host + time.replicaTraffic + time.optimizer + time.idle,
                estimate.stepSeconds, 1e-9);
    EXPECT_NEAR(memory.layers + memory.embedding + memory.head + memory.activations +
                    memory.workspace + memory.buffers + memory.allocator,
                peak, 1);
  }
  // A V puts both ends of the model on rank 0.
  EXPECT_GT(estimate.ranks[0].memory.embedding * estimate.ranks[0].memory.head, 0);
  EXPECT_EQ(estimate.ranks[3].memory.head, 0);
}

TEST(Estimate, ATiedHeadNeedsACopyOnlyOnAnotherRank) {
  const Training training = trainingOf("gpt2-xl", 2, 8, 1024);
  EXPECT_EQ(estimateOf(training, {.pipeline = 2}, "zbv").ranks[0].memory.head, 0);
  EXPECT_EQ(estimateOf(training, {.pipeline = 2}).ranks[1].memory.head, 18.0 * 50257 * 1600);
}

std::vector<bench::PublishedRun> publishedRuns(const std::string &file) {
  std::vector<std::string> skipped;
  return orAbandon(bench::loadPublishedRuns(test::sharedPath("estimates/" + file), skipped));
}

TEST(Estimate, IsWithinThreePercentOfDenseRunsOnAmpereAndHopper) {
  SKIP_WITHOUT_SHARED_DATA();
  bench::Errors time;
  std::vector<double> memory;
  for (const bench::PublishedRun &run : publishedRuns("runs.json")) {
    time.add(run.error());
    if (const std::optional<double> error = run.memoryError())
      memory.push_back(*error);
  }
  ASSERT_GE(time.sizes.size(), 20U);
  EXPECT_LT(time.mean(), 0.03);
  EXPECT_LT(time.worst(), 0.08);
  EXPECT_THAT(memory, testing::Each(testing::DoubleNear(0, 0.1)));
  EXPECT_THAT(memory, testing::Contains(testing::Gt(0)));
}

TEST(Estimate, IsWithinTenPercentOfMostRunsWithExpertsAndOnBlackwell) {
  SKIP_WITHOUT_SHARED_DATA();
  bench::Errors time;
  for (const bench::PublishedRun &run : publishedRuns("runs-2026.json"))
    time.add(run.error());
  ASSERT_GE(time.sizes.size(), 50U);
  EXPECT_LT(time.median(), 0.1);
  EXPECT_LT(time.mean(), 0.15);
}

Workload profiled(const std::string &costs, const std::string &layers) {
  const test::ScratchFolder folder;
  Workload workload = workloadOf(trainingOf("llama-3-8b", 1, 1), {});
  applyProfile(orAbandon(loadProfile(folder.write("profile.json", costs), layers, 32, 4)),
               workload);
  return workload;
}

TEST(Profile, TellsLayersFromTheEmbeddingAndTheHead) {
  const Workload workload =
      profiled(R"({"forward": [0.011, 0.02, 0.005], "backward": [0.03, 0.04, 0.01]})", "1,2,0");
  EXPECT_NEAR(workload.layersLoad(0, 2).forward, 0.01, 1e-12);
  EXPECT_NEAR(workload.layersLoad(0, 2).backward, 0.02, 1e-12);
  EXPECT_NEAR(workload.embedding.forward, 0.001, 1e-12);
  EXPECT_NEAR(workload.head.backward, 0.01, 1e-12);
}

TEST(Profile, OfTwoStagesScalesTheWholeModel) {
  EXPECT_NEAR(profiled(R"({"forward": [1, 2], "backward": [2, 4]})", "").whole().time(), 9, 1e-9);
}

TEST(Profile, MustHaveItsTimes) {
  const test::ScratchFolder folder;
  const auto verdict = [&](const std::string &costs, const std::string &layers,
                           std::optional<int> stages = 4) {
    return verdictOn(
        loadProfile(folder.write("profile.json", costs), layers, 32, stages).takeError());
  };
  EXPECT_THAT(verdict(R"({"forward": 0.1})", ""), HasSubstr("a profile needs"));
  EXPECT_THAT(verdict(R"({"forward": 0, "backward": 0})", ""), HasSubstr("takes no time"));
  EXPECT_THAT(verdict(R"({"forward": [1, 1], "backward": 2})", "1,1,1"),
              HasSubstr("there are 3 stages"));
  EXPECT_THAT(verdict(R"({"forward": 1, "backward": 2})", "", {}),
              HasSubstr("give --profile-layers"));
}

} // namespace
} // namespace schedc::planner

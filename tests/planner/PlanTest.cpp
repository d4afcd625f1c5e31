#include "planner/Catalogue.h"
#include "planner/Megatron.h"
#include "planner/Torchtitan.h"
#include "tests/planner/Examples.h"

namespace schedc::planner {
namespace {

TEST(Plan, IsAsGoodAsTryingEverything) {
  const Training training = trainingOf("llama-3-8b", 4, 8, 4096);
  Catalogue catalogue(std::nullopt);
  double best = Costs::unlimited;
  for (const Layout &layout : orAbandon(layoutsFor(training, {}))) {
    const Workload workload = workloadOf(training, layout);
    for (const Pattern pattern : catalogue.patternsFor(layout.pipeline, 32)) {
      const auto source =
          catalogue.sourceOf(pattern, layout.pipeline, layout.microbatches(training));
      const Estimate each = orAbandon(
          estimate(training, workload, balancedSplit(workload, source->shape()), *source));
      if (each.peakMemory() <= training.gpu.usableMemory())
        best = std::min(best, each.stepSeconds);
    }
  }
  EXPECT_LE(orAbandon(plan(training, {.rows = 1, .tunes = false})).winner().seconds(),
            best * (1 + 1e-6));
}

TEST(Plan, RanksWhatFitsAndExplainsWhatDoesNot) {
  const Training training = trainingOf("llama-3-70b", 32, 32);
  const Planning planning =
      orAbandon(plan(training, {.fixed = {.context = 1}, .rows = 4, .tunes = false}));
  EXPECT_TRUE(std::ranges::is_sorted(planning.ranked, {}, &Plan::seconds));
  for (const Plan &row : planning.ranked) {
    EXPECT_LE(row.estimate.peakMemory(), training.gpu.usableMemory());
    EXPECT_EQ(row.layout.context, 1);
    EXPECT_EQ(verdictOn(checkCovers(row.split, 80, row.source->shape().stages())), "accepted");
  }
  ASSERT_FALSE(planning.nearMisses.empty());
  for (const Plan &miss : planning.nearMisses) {
    EXPECT_GT(miss.estimate.peakMemory(), training.gpu.usableMemory());
    EXPECT_LT(miss.seconds(), planning.ranked.back().seconds());
  }
  EXPECT_GT(planning.gain(), 0);
  EXPECT_TRUE(planning.forTorchtitan.fits);
  EXPECT_GE(planning.forMegatron.value().seconds(), planning.winner().seconds());
}

TEST(Plan, MegatronsBestIncludesWhatOnlyItsOwnSplitMakesFit) {
  const Planning planning =
      orAbandon(plan(trainingOf("llama-3-70b", 64, 512),
                     {.fixed = {.tensor = 4, .context = 2, .pipeline = 4, .microBatch = 2},
                      .rows = 1,
                      .tunes = false}));
  ASSERT_TRUE(planning.balancedBaseline.fits && !planning.evenBaseline.fits);
  EXPECT_LE(planning.forMegatron.value().seconds(), planning.balancedBaseline.seconds());
}

TEST(Plan, TuningGainsAndRepeatsExactly) {
  const Training training = trainingOf("llama-3-8b", 4, 8);
  PlanOptions options{.fixed = {.tensor = 1, .context = 1, .pipeline = 4}, .chunks = 1, .rows = 1};
  const Plan tuned = orAbandon(plan(training, options)).winner();
  EXPECT_EQ(orAbandon(plan(training, options)).winner().seconds(), tuned.seconds());
  EXPECT_TRUE(tuned.fits);
  options.tunes = false;
  EXPECT_LT(tuned.seconds(), orAbandon(plan(training, options)).winner().seconds());
}

TEST(Plan, SaysWhyThereIsNone) {
  EXPECT_THAT(
      verdictOn(plan(trainingOf("llama-3-405b", 8, 8), {}).takeError()),
      testing::AllOf(HasSubstr("memory: no plan fits on 8 GPUs"), HasSubstr("needs at least")));
  EXPECT_THAT(verdictOn(plan(trainingOf("llama-3-8b", 1009, 8), {}).takeError()),
              HasSubstr("usage: no layout suits"));
  EXPECT_THAT(verdictOn(plan(trainingOf("llama-3-8b", 8, 8), {.chunks = 100}).takeError()),
              HasSubstr("no schedule can be tried"));
}

TEST(Plan, MegatronInterleavesOnlyInRoundsThatItCanMake) {
  const auto forMegatron = [](int microbatches) {
    const Training training = trainingOf("llama-3-8b", 4, microbatches, 2048);
    const Planning planning = orAbandon(
        plan(training, {.fixed = {.tensor = 1, .context = 1, .pipeline = 4, .microBatch = 1},
                        .chunks = 2,
                        .rows = 1,
                        .tunes = false}));
    return planning.forMegatron.value().chunks();
  };
  EXPECT_EQ(forMegatron(8), 2);
  for (const int microbatches : {3, 10})
    EXPECT_EQ(forMegatron(microbatches), 1);
}

TEST(Plan, MegatronGetsNoTensorParallelismThatItRefuses) {
  Training experts = trainingOf("mixtral-8x7b", 16, 16);
  EXPECT_TRUE(megatronCanRun(experts, {.tensor = 2}, 1));
  experts.hasSequenceParallelism = false;
  EXPECT_FALSE(megatronCanRun(experts, {.tensor = 2}, 1));
  EXPECT_TRUE(megatronCanRun(experts, {}, 1));
  EXPECT_FALSE(megatronCanRun(trainingOf("llama-3-8b", 4, 8, 1023), {.tensor = 2}, 1));
}

TEST(Export, MegatronLayoutsAreCompact) {
  EXPECT_EQ(megatronLayout(orAbandon(parseSplit("2,3,3,1"))), "Ett|t*3|t*3|tL");
  EXPECT_EQ(megatronLayout(evenSplit(6, 8)), "E|(t|)*6L");
  EXPECT_EQ(megatronLayout(evenSplit(80, 1)), "Et*80L");
}

TEST(Export, TorchtitanGetsEachModuleOnceAndThePlacement) {
  Training training = trainingOf("llama-3-8b", 4, 8);
  training.model.layers.resize(3);
  const Layout layout{.pipeline = 2, .sharding = Sharding::Fsdp};
  const auto optionsFor = [&](llvm::StringRef name) {
    return torchtitanOptions(training,
                             orAbandon(planOf(training, {layout, workloadOf(training, layout)}, "",
                                              scheduleOf(name, 2, 4), {{0, 4, 2, 0}})),
                             "a \"b\"\\c\x7F.csv");
  };
  const std::string options = optionsFor("v-half");
  EXPECT_THAT(options, HasSubstr(R"([
  ["tok_embeddings"],
  ["layers.0", "layers.1"],
  ["layers.2"],
  ["norm", "output", "lm_head"],
])"));
  EXPECT_THAT(options, HasSubstr("local_batch_size = 4\n"));
  EXPECT_THAT(options, HasSubstr(R"(csv = "a \"b\"\\c\u007f.csv")"));
  EXPECT_THAT(options, HasSubstr("ZBVZeroBubble"));
  EXPECT_THAT(optionsFor("looped-bfs"), HasSubstr("Interleaved1F1B"));
}

TEST(Export, TorchtitanRefusesSomeLayouts) {
  Training training = trainingOf("llama-3-8b", 64, 64);
  EXPECT_EQ(torchtitanRefusal(training, {.tensor = 8, .pipeline = 2}), std::nullopt);
  EXPECT_EQ(torchtitanRefusal(training, {.tensor = 16}),
            "tp 16 does not divide the 8 key/value heads");
  training.model.layers.front().mlp.experts = 8;
  EXPECT_EQ(torchtitanRefusal(training, {.tensor = 2, .expert = 4}), std::nullopt);
  EXPECT_EQ(torchtitanRefusal(training, {.tensor = 4, .expert = 4}),
            "ep x tp = 16 does not divide the 8 experts");
  training.sequence = 1000;
  EXPECT_EQ(torchtitanRefusal(training, {.tensor = 4, .context = 2}),
            "it cannot cut 1000 tokens into 16 equal parts");
}

TEST(Export, TorchtitanGetsNoPipelineForTiedWeightsUnlessNothingElseFits) {
  Training training = trainingOf("llama-3-8b", 8, 64);
  training.model.isTied = true;
  const Planning free = orAbandon(plan(training, {.tunes = false}));
  ASSERT_GT(free.winner().layout.pipeline, 1);
  EXPECT_EQ(free.forTorchtitan.layout.pipeline, 1);
  EXPECT_TRUE(free.forTorchtitan.fits);

  const Planning forced = orAbandon(plan(training, {.fixed = {.pipeline = 2}, .tunes = false}));
  EXPECT_THAT(torchtitanModule(training, forced.forTorchtitan, "", TorchtitanRelease::V04),
              HasSubstr("No layout that fits suits torchtitan: it has no pipeline for a model"));
}

} // namespace
} // namespace schedc::planner

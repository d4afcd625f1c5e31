#include "planner/search/Simplest.h"
#include "tests/planner/Examples.h"

#include <regex>

namespace schedc::planner {
namespace {

using testing::AllOf;
using testing::Not;

double limitOf(const Training &training) { return 0.9 * training.gpu.usableMemory(); }

const Plan &fastestOf(const Planning &planning) {
  return planning.passedOver ? *planning.passedOver : planning.winner();
}

TEST(Plan, IsAsGoodAsTryingEverything) {
  for (const auto &[model, gpus, trainer] :
       {std::tuple{"llama-3-8b", 4, Trainer::Schedc}, {"mixtral-8x7b", 16, Trainer::Megatron}}) {
    const Training training = trainingOf(model, gpus, 2 * gpus, 4096);
    const Fixed fixed = {.context = 1};
    Catalogue catalogue(2);
    double best = Costs::unlimited;
    for (const Layout &layout : orAbandon(layoutsFor(training, fixed, trainer))) {
      const Workload workload = workloadOf(training, layout);
      for (const Pattern pattern : catalogue.patternsFor(layout.pipeline, 32)) {
        if (refusalOf(trainer, training, layout, pattern))
          continue;
        const auto source =
            catalogue.sourceOf(pattern, layout.pipeline, layout.microbatches(training));
        const Estimate each = orAbandon(
            estimate(training, workload, balancedSplit(workload, source->shape()), *source));
        if (each.peakMemory() <= limitOf(training))
          best = std::min(best, each.stepSeconds);
      }
    }
    const Planning planning = orAbandon(plan(
        training, {.fixed = fixed, .chunks = 2, .rows = 1, .tunes = false, .trainer = trainer}));
    EXPECT_LE(fastestOf(planning).seconds(), best * (1 + 1e-6)) << model;
    EXPECT_LE(planning.winner().seconds(), 1.01 * fastestOf(planning).seconds()) << model;
  }
}

TEST(Plan, RanksWhatFitsAndExplainsWhatDoesNot) {
  const Training training = trainingOf("llama-3-70b", 64, 64);
  const Planning planning =
      orAbandon(plan(training, {.fixed = {.context = 1}, .rows = 4, .tunes = false}));
  ASSERT_EQ(planning.ranked.size(), 4U);
  EXPECT_TRUE(std::ranges::is_sorted(llvm::drop_begin(planning.ranked), {}, &Plan::seconds));
  for (const Plan &row : planning.ranked) {
    EXPECT_TRUE(fitsWithin(row.estimate.peakMemory(), limitOf(training)));
    EXPECT_GE(1.01 * row.seconds(), planning.winner().seconds());
    EXPECT_EQ(row.layout.context, 1);
    EXPECT_EQ(verdictOn(checkCovers(row.split, 80, row.source->shape().stages())), "accepted");
  }
  ASSERT_FALSE(planning.nearMisses.empty());
  for (const Plan &miss : planning.nearMisses) {
    EXPECT_GT(miss.estimate.peakMemory(), limitOf(training));
    EXPECT_LT(miss.seconds(), planning.ranked.back().seconds());
  }
  EXPECT_GT(planning.gain(), 0);
  EXPECT_TRUE(planning.forTorchtitan.value().fits);
  EXPECT_GE(planning.forMegatron.value().seconds(), fastestOf(planning).seconds());
}

TEST(Plan, PassesOverNoEvenerScheduleThatIsFastEnough) {
  const Training training = trainingOf("llama-3-70b", 64, 512);
  const Layout layout = {4, 2, 4, 1, 1, Recompute::none(), Sharding::Zero1};
  const Planning planning = orAbandon(plan(
      training, {.fixed = {4, 2, 4, 1, 1}, .rows = 1, .tunes = false, .trainer = Trainer::Schedc}));
  const Workload workload = workloadOf(training, layout);
  const auto source = scheduleOf("1f1b", 4, layout.microbatches(training));
  const Split split = balancedSplit(workload, source->shape());
  const Estimate usual = orAbandon(estimate(training, workload, split, *source));
  const bool contends = usual.stepSeconds <= 1.01 * fastestOf(planning).seconds() &&
                        usual.peakMemory() <= limitOf(training);
  EXPECT_TRUE(!contends || unevenness(planning.winner().split) <= unevenness(split));
}

TEST(Plan, FindsWhatOnlyAnUnevenSplitMakesFit) {
  const Training training = trainingOf("llama-3-70b", 64, 128);
  const Layout layout{.tensor = 4, .pipeline = 4, .sharding = Sharding::Zero1};
  const double limit = 0.97 * estimateOf(training, layout).peakMemory();
  Training roomy = training;
  roomy.gpu.memory = roomy.gpu.reserved + limit;
  const Plan winner = orAbandon(plan(roomy, {.fixed = {4, 1, 4, 1, 1, Recompute::none()},
                                             .chunks = 1,
                                             .trainer = Trainer::Megatron,
                                             .margin = {0}}))
                          .winner();
  EXPECT_LE(winner.estimate.peakMemory(), limit);
  EXPECT_LT(winner.split.halves.front(), 40);
}

TEST(Plan, TuningGainsWithinTheMarginAndRepeatsExactly) {
  const Training training = trainingOf("llama-3-8b", 4, 8);
  PlanOptions options{.fixed = {1, 1, 4, 1, 1, Recompute::none()},
                      .chunks = 1,
                      .rows = 1,
                      .trainer = Trainer::Schedc};
  const Plan tuned = fastestOf(orAbandon(plan(training, options)));
  EXPECT_EQ(fastestOf(orAbandon(plan(training, options))).seconds(), tuned.seconds());
  EXPECT_TRUE(fitsWithin(tuned.estimate.peakMemory(), limitOf(training)));
  options.tunes = false;
  EXPECT_LT(tuned.seconds(), fastestOf(orAbandon(plan(training, options))).seconds());
}

TEST(Plan, EvictsOnlyWhenAskedAndThenRescuesALayout) {
  // One stage's activations fit beside its weights, but not a rank's two stages'.
  Training training = trainingOf("llama-3-8b", 4, 8, 32768);
  const Load rank = workloadOf(training, {.pipeline = 4}).layersLoad(0, 16);
  training.model.vocabulary = 1000;
  training.gpu.memory = training.gpu.reserved + rank.state + 0.95 * rank.activation;
  const PlanOptions options{.fixed = {1, 1, 4, 1, 1, Recompute::none()},
                            .chunks = 4,
                            .trainer = Trainer::Schedc,
                            .margin = {0}};
  EXPECT_THAT(verdictOn(plan(training, options).takeError()), HasSubstr("no plan fits"));
  for (const auto &[flag, used, unused] :
       {std::tuple{&PlanOptions::mayRecompute, Pass::Recompute, Pass::Offload},
        {&PlanOptions::mayOffload, Pass::Offload, Pass::Recompute}}) {
    PlanOptions asked = options;
    asked.*flag = true;
    const Plan winner = orAbandon(plan(training, asked)).winner();
    EXPECT_TRUE(winner.fits);
    EXPECT_TRUE(winner.source->schedule().uses(used));
    EXPECT_FALSE(winner.source->schedule().uses(unused));
  }
}

TEST(Plan, ReportsProgressAndStopsWhenTold) {
  std::atomic<bool> stop = false;
  const PlanOptions options{.onProgress = [&](const PlanProgress &) { stop = true; },
                            .stop = &stop};
  EXPECT_THAT(verdictOn(plan(trainingOf("llama-3-8b", 8, 8), options).takeError()),
              HasSubstr("interrupted"));
}

TEST(Margin, IsAPercentageOrASize) {
  const Gpu gpu = orAbandon(loadGpu("h100-80gb"));
  const auto bytesOf = [&](const char *word) { return orAbandon(parseMargin("m", word)).on(gpu); };
  EXPECT_DOUBLE_EQ(bytesOf("2.5%"), gpu.usableMemory() / 40);
  EXPECT_EQ(bytesOf(" 4 GiB"), 4 * gibibyte);
  EXPECT_EQ(bytesOf("0"), 0);
  for (const char *word : {"", "%", "5", "0.05", "100%", "-1%", "nan%", "lots"})
    EXPECT_THAT(verdictOn(parseMargin("m", word).takeError()), HasSubstr("such as 5%")) << word;
  EXPECT_THAT(
      verdictOn(plan(trainingOf("llama-3-8b", 8, 8), {.margin = {0, gpu.memory}}).takeError()),
      HasSubstr("leaves nothing"));
}

class Simplest : public testing::Test {
protected:
  Plan planWith(const Layout &layout, Pattern pattern, llvm::StringRef split) const {
    return maker.complete(maker.price(layout), pattern, orAbandon(parseSplit(split)));
  }
  static Plan taking(double seconds, Plan plan) {
    plan.estimate.stepSeconds = seconds;
    return plan;
  }

  const Training training = trainingOf("llama-3-8b", 4, 16, 4096);
  const PlanOptions options = {};
  Catalogue catalogue{std::nullopt};
  ProgressMeter meter{options};
  const PlanMaker maker{training, options, Trainer::Schedc, Costs::unlimited, catalogue, meter};
};

TEST_F(Simplest, HasFewerKindsOfParallelismThenALibrarySchedule) {
  const Plan plain = planWith({.pipeline = 2}, {"1f1b"}, "16,16");
  const Plan withContext = planWith({.context = 2, .pipeline = 2}, {"1f1b"}, "16,16");
  Plan tuned = plain;
  tuned.scheduleName = "tuned";
  const std::array plans = {taking(1, withContext), taking(1.005, tuned), taking(1.011, plain)};
  EXPECT_EQ(simplestOf(maker, plans, 1.001).layout.context, 2);
  EXPECT_EQ(simplestOf(maker, plans, 1.01).scheduleName, "tuned");
  EXPECT_EQ(simplestOf(maker, plans, 1.02).seconds(), 1.011);
}

TEST_F(Simplest, EvensASplitOutOnlyAsFarAsTheTimeAllows) {
  // The two middle stages of a V are on one rank, so that little depends on how they share.
  const Plan lopsided = planWith({.pipeline = 2}, {"zbv", 2}, "8,15,2,7");
  const Plan even = planWith({.pipeline = 2}, {"zbv", 2}, "8,8,8,8");
  const Plan between = planWith({.pipeline = 2}, {"zbv", 2}, "8,9,8,7");
  ASSERT_LT(lopsided.seconds(), even.seconds());
  EXPECT_EQ(simplestOf(maker, lopsided, even.seconds()).split, even.split);
  const double mostSeconds = 1.001 * std::max(lopsided.seconds(), between.seconds());
  const Plan evener = simplestOf(maker, lopsided, mostSeconds);
  EXPECT_LE(evener.seconds(), mostSeconds);
  EXPECT_EQ(std::ranges::max(evener.split.halves), 18);
}

TEST(NoFit, NamesASensibleMissAndChangesThatWork) {
  Training training = trainingOf("llama-3-70b", 32, 64);
  PlanOptions options{.fixed = {.tensor = 2, .context = 1, .recompute = Recompute::none()},
                      .tunes = false,
                      .trainer = Trainer::Megatron};
  const std::string verdict = verdictOn(plan(training, options).takeError());
  EXPECT_THAT(verdict, AllOf(HasSubstr("memory: no plan fits on 32 GPUs"),
                             HasSubstr("it would fit without --recompute"),
                             HasSubstr("the nearest miss"), Not(HasSubstr("without --pp"))));

  std::smatch match;
  ASSERT_TRUE(std::regex_search(verdict, match, std::regex("fit with --seq-len ([0-9]+)")));
  training.sequence = std::stoi(match[1]);
  EXPECT_EQ(verdictOn(plan(training, options).takeError()), "accepted");
  training.sequence *= 2;
  EXPECT_THAT(verdictOn(plan(training, options).takeError()), HasSubstr("no plan fits"));
}

TEST(NoFit, NamesTheWidestMarginThatWorks) {
  Training training = trainingOf("llama-3-8b", 8, 8);
  const Layout layout = {.sharding = Sharding::Zero1};
  training.gpu.memory = training.gpu.reserved + estimateOf(training, layout).peakMemory() / 0.935;
  EXPECT_THAT(
      verdictOn(plan(training, {.fixed = {1, 1, 1, 1, 1, layout.recompute, layout.sharding}})
                    .takeError()),
      HasSubstr("it would fit with --memory-margin 6%"));
}

TEST(NoFit, SaysHowManyGpusAHopelessJobNeeds) {
  EXPECT_THAT(verdictOn(plan(trainingOf("llama-3-405b", 8, 64), {}).takeError()),
              AllOf(HasSubstr("memory: no plan fits on 8 GPUs"), HasSubstr("needs at least"),
                    HasSubstr("it would fit on 128 GPUs"), Not(HasSubstr("--seq-len"))));
}

TEST(NoFit, GrowsTheBatchIfMoreGpusCannotShareIt) {
  EXPECT_THAT(verdictOn(plan(trainingOf("llama-3-70b", 2, 2, 1024),
                             {.fixed = {1, 1, 1}, .trainer = Trainer::Torchtitan})
                            .takeError()),
              HasSubstr("it would fit on 32 GPUs with --global-batch 32"));
}

TEST(NoFit, IsNotBlamedForOtherMistakes) {
  EXPECT_THAT(verdictOn(plan(trainingOf("llama-3-8b", 1009, 8), {}).takeError()),
              HasSubstr("usage: no layout suits"));
  EXPECT_THAT(verdictOn(plan(trainingOf("llama-3-8b", 8, 8), {.chunks = 100}).takeError()),
              HasSubstr("no schedule can be tried"));
}

} // namespace
} // namespace schedc::planner

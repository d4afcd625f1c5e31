#include "planner/search/Catalogue.h"
#include "tests/planner/Examples.h"

#include <random>

namespace schedc::planner {
namespace {

/// Calls `visit` with every split that leaves no inner stage empty and that cuts at multiples of
/// `step`.
void forEachSplit(int layers, int stages, int step,
                  const std::function<void(const Split &)> &visit) {
  Split split{std::vector<int>(stages)};
  const std::function<void(int, int)> fill = [&](int stage, int left) {
    if (stage == stages - 1) {
      split.halves[stage] = left;
      visit(split);
      return;
    }
    for (split.halves[stage] = stage == 0 ? 0 : step; split.halves[stage] <= left;
         split.halves[stage] += step)
      fill(stage + 1, left - split.halves[stage]);
  };
  fill(0, 2 * layers);
}

TEST(Split, EvenOnesSpareTheEnds) {
  EXPECT_EQ(evenSplit(80, 4).str(), "4*20");
  EXPECT_EQ(evenSplit(30, 4).str(), "7,8,8,7");
  EXPECT_EQ(evenSplit(31, 4).str(), "8,8,8,7");
  EXPECT_EQ(evenSplit(30, 32).str(), "0,30*1,0");
}

TEST(Split, CoversEachLayerOnce) {
  Training training = trainingOf("llama-3-8b", 1, 1);
  for (int layers = 1; layers <= 33; ++layers) {
    training.model.layers.resize(layers);
    const Workload workload = workloadOf(training, {});
    for (int stages = 1; stages <= layers + 2; ++stages) {
      const Shape shape = Shape::placed(Placement::Linear, stages, 1, 1);
      for (const Split &split : {evenSplit(layers, stages), balancedSplit(workload, shape)}) {
        ASSERT_EQ(verdictOn(checkCovers(split, layers, stages)), "accepted") << split.str();
        ASSERT_EQ(orAbandon(parseSplit(split.str())), split);
      }
    }
  }
}

TEST(Split, ACutWithinALayerLosesNothing) {
  const Workload workload = workloadOf(trainingOf("llama-3-8b", 1, 1), {});
  const std::vector<Load> stages =
      stageLoads(workload, orAbandon(parseSplit("0.5, 0.5, 15.5, 15.5")),
                 Shape::placed(Placement::Linear, 4, 1, 1));
  EXPECT_EQ(stages[1].state, workload.layersLoad(1, 1).state);
  Load sum;
  for (const Load &stage : stages)
    sum.add(stage);
  EXPECT_DOUBLE_EQ(sum.forwardFlops, workload.whole().forwardFlops);
  EXPECT_DOUBLE_EQ(sum.state, workload.whole().state);
}

TEST(Split, MistakesAreRefused) {
  const auto verdict = [](llvm::StringRef list) {
    llvm::Expected<Split> split = parseSplit(list);
    return verdictOn(split ? checkCovers(*split, 30, 4) : split.takeError());
  };
  EXPECT_THAT(verdict("4*7"), HasSubstr("covers 28 layers, but the model has 30"));
  EXPECT_THAT(verdict("15,15"), HasSubstr("has 2 stages"));
  EXPECT_EQ(verdict("10,0,10,10"), "accepted");
  for (const char *list : {"", "7,,8", "7.25", "-1", "0*3", "1e9"})
    EXPECT_THAT(verdict(list), HasSubstr("is not a number of layers")) << list;
  EXPECT_THAT(verdictOn(checkStageCount(2, 5)), HasSubstr("cannot fill 5 stages"));
}

TEST(BalancedSplit, GoesByWhatEachLayerCosts) {
  Training training = trainingOf("llama-3-8b", 4, 8);
  training.frozenLayers = 20;
  const Workload workload = workloadOf(training, {.pipeline = 4});
  const Shape shape = Shape::placed(Placement::Linear, 4, 1, 8);
  const auto busiestOf = [&](const Split &split) {
    return std::ranges::max(stageLoads(workload, split, shape), {}, &Load::time).time();
  };
  double best = Costs::unlimited;
  forEachSplit(32, 4, 2, [&](const Split &split) { best = std::min(best, busiestOf(split)); });
  EXPECT_LE(busiestOf(balancedSplit(workload, shape)), 1.05 * best);
  EXPECT_GT(busiestOf(evenSplit(32, 4)), 1.5 * best);
}

TEST(Footprint, BoundsThePeaksOfEverySchedule) {
  const Training training = trainingOf("llama-3-8b", 4, 40);
  Catalogue catalogue(std::nullopt);
  for (const Recompute recompute : {Recompute::none(), Recompute::full()}) {
    const Workload workload = workloadOf(training, {.pipeline = 4, .recompute = recompute});
    for (const Pattern pattern : catalogue.patternsFor(4, 10)) {
      const Split split = evenSplit(32, 4 * pattern.chunks);
      const Forecaster whole(catalogue.sourceOf(pattern, 4, 40));
      const std::vector<double> peaks =
          catalogue.footprintOf(pattern, 4, 40)->peaks(stageLoads(workload, split, whole.shape()));
      for (const auto &[least, peak] : llvm::zip(peaks, whole(workload, split).peaks)) {
        EXPECT_TRUE(fitsWithin(least, peak)) << pattern.name.str();
        EXPECT_GT(least, 0.85 * peak) << pattern.name.str();
      }
    }
  }
}

TEST(SearchSplit, EqualsExhaustiveSearch) {
  std::mt19937 random(7);
  const auto upTo = [&](unsigned most) { return static_cast<int>(random() % most) + 1; };
  const std::array schedules = {"1f1b", "zb-h1", "gpipe", "interleaved-1f1b", "zbv"};
  for (int round = 0; round < 60; ++round) {
    const int ranks = round % 5 < 3 ? 1 + upTo(3) : 2;
    Training training = trainingOf("llama-3-8b", ranks, upTo(8), 512 << upTo(5));
    training.model.layers.resize(2 + upTo(5));
    training.model.vocabulary = 10'000 * upTo(20);
    const Workload workload =
        workloadOf(training, {.pipeline = ranks, .recompute = Recompute::full(upTo(3) - 1)});
    const auto source = scheduleOf(schedules[round % 5], ranks, training.globalBatch);
    const Grain grain = round % 2 == 0 ? Grain::Layers : Grain::HalfLayers;
    const int stages = source->shape().stages();
    const auto judge = [&](const Split &split) {
      return orAbandon(estimate(training, workload, split, *source));
    };
    const double limit = round % 3 == 0
                             ? 1.1 * judge(evenSplit(training.model.depth(), stages)).peakMemory()
                             : Costs::unlimited;

    double best = Costs::unlimited;
    forEachSplit(training.model.depth(), stages, static_cast<int>(grain), [&](const Split &split) {
      if (const Estimate each = judge(split); each.peakMemory() <= limit)
        best = std::min(best, each.stepSeconds);
    });
    const FoundSplit found = searchSplit(workload, Forecaster(source), {grain, limit});
    EXPECT_TRUE(found.isBest) << round;
    EXPECT_EQ(verdictOn(checkCovers(found.split, training.model.depth(), stages)), "accepted");
    EXPECT_LE(judge(found.split).peakMemory(), limit) << round;
    EXPECT_NEAR(judge(found.split).stepSeconds / best, 1, 1e-12) << round;
  }
}

TEST(SearchSplit, MovesLayersOffARankThatOverflows) {
  const Training training = trainingOf("llama-3-70b", 64, 128);
  const Layout layout{.tensor = 4, .pipeline = 4, .sharding = Sharding::Zero1};
  const double limit = training.gpu.usableMemory();
  ASSERT_GT(estimateOf(training, layout).peakMemory(), limit);
  const Workload workload = workloadOf(training, layout);
  const auto source = scheduleOf("1f1b", 4, 32);
  const Split split = searchSplit(workload, Forecaster(source), {Grain::Layers, limit}).split;
  EXPECT_LE(orAbandon(estimate(training, workload, split, *source)).peakMemory(), limit);
}

TEST(SearchSplit, CutsWithinLayersMakeRoomForTheHead) {
  const Training training = trainingOf("llama-3-70b", 64, 512);
  const Layout layout{.tensor = 8, .pipeline = 4, .sharding = Sharding::Zero1};
  const Workload workload = workloadOf(training, layout);
  const Forecaster zbv(scheduleOf("zbv", 4, 256));
  const Split best =
      searchSplit(workload, zbv, {.grain = Grain::HalfLayers, .effort = 2'000'000}).split;
  EXPECT_TRUE(best.cutsLayers());
  EXPECT_LT(zbv(workload, best).seconds, 0.985 * estimateOf(training, layout, "zbv").stepSeconds);
}

TEST(Forecast, FromSmallSamplesMatchesTheWholeBatch) {
  const Training training = trainingOf("llama-3-8b", 4, 128);
  const Workload workload = workloadOf(training, {.pipeline = 4});
  Catalogue catalogue(std::nullopt);
  for (const Pattern pattern : catalogue.patternsFor(4, 10)) {
    const Split split = evenSplit(32, 4 * pattern.chunks);
    const Forecast forecast = (*catalogue.forecasterOf(pattern, 4, 128))(workload, split);
    const Estimate whole =
        orAbandon(estimate(training, workload, split, *catalogue.sourceOf(pattern, 4, 128)));
    EXPECT_NEAR(forecast.seconds / whole.stepSeconds, 1, 0.01) << pattern.name.str();
    EXPECT_NEAR(forecast.peaks[0] / (whole.ranks[0].peakMemory - whole.ranks[0].memory.buffers), 1,
                0.01)
        << pattern.name.str();
  }
}

} // namespace
} // namespace schedc::planner

// What each setting and each kind of layer does to a price.

#include "planner/pricing/Collectives.h"
#include "tests/planner/Examples.h"

namespace schedc::planner {
namespace {

Training on(const char *gpu, Training training) {
  training.gpu = orAbandon(loadGpu(gpu));
  return training;
}

Load firstLayer(const Training &training, const Layout &layout) {
  return workloadOf(training, layout).layersLoad(0, 2);
}

Training withMixers(Training training, Mixer::Kind kind, int reach = 0) {
  for (Layer &layer : training.model.layers) {
    layer.mixer.kind = kind;
    layer.mixer.reach = reach;
  }
  return training;
}

TEST(Pricing, OnlyFullAttentionGrowsWithTheSquareOfTheLength) {
  const auto growth = [](Mixer::Kind kind) {
    const auto timeAt = [&](int length) {
      return firstLayer(withMixers(trainingOf("llama-3-8b", 1, 1, length), kind, 4096), {}).time();
    };
    return timeAt(1 << 20) / timeAt(1 << 19);
  };
  EXPECT_GT(growth(Mixer::Kind::Full), 3.8);
  using enum Mixer::Kind;
  for (const Mixer::Kind kind : {Sliding, Chunked, Sparse, Linear, Mamba})
    EXPECT_NEAR(growth(kind), 2, 0.01) << static_cast<int>(kind);
}

TEST(Pricing, MfuInSixteenBitsStaysBelowOne) {
  for (const llvm::StringRef gpu : builtInGpus())
    for (const int length : {4096, 1 << 17, 1 << 21})
      for (const Mixer::Kind kind :
           {Mixer::Kind::Full, Mixer::Kind::Sliding, Mixer::Kind::Chunked}) {
        const Training training =
            on(gpu.str().c_str(), withMixers(trainingOf("llama-3-8b", 1, 8, length), kind, 4096));
        const double mfu = estimateOf(training, {}).mfu;
        EXPECT_LT(mfu, 1) << gpu.str() << " at " << length;
        EXPECT_GT(mfu, 0.3) << gpu.str() << " at " << length;
      }
}

TEST(Pricing, NarrowerNumbersAreFasterWhereTheGpuHasThem) {
  Training training = on("gb300-279gb", trainingOf("llama-3-70b", 8, 8));
  double before = firstLayer(training, {}).time();
  for (const Precision precision : {Precision::Mxfp8, Precision::Nvfp4}) {
    training.precision = precision;
    const double time = firstLayer(training, {}).time();
    EXPECT_LT(time, std::exchange(before, time));
    EXPECT_FALSE(checkLayout(training, {}));
    EXPECT_THAT(checkLayout(on("h100-80gb", training), {}).value_or(Diagnostic{}).message,
                HasSubstr("has no " + wordFor(precision).str()));
  }
}

TEST(Pricing, AGroupThatStraddlesTwoDomainsPaysForIt) {
  const auto secondsFor = [](int gpus, int size) {
    return Group(on("gb200-186gb", trainingOf("llama-3-8b", gpus, gpus)), size, 1).allToAll(1e10);
  };
  // 256 GPUs are 64 of each of four racks, and 144 fill two.
  EXPECT_EQ(secondsFor(256, 64), secondsFor(64, 64));
  EXPECT_GT(secondsFor(256, 128), 5 * secondsFor(256, 64));
  EXPECT_EQ(secondsFor(144, 8), secondsFor(8, 8));
  EXPECT_GT(secondsFor(144, 16), 5 * secondsFor(16, 16));
}

TEST(Pricing, FoldedExpertsStayInsideANode) {
  const Training training = trainingOf("mixtral-8x7b", 32, 32);
  const Load sliced = firstLayer(training, {.tensor = 4, .expert = 8});
  const Load folded = firstLayer(training, {.tensor = 4, .expert = 8, .expertTensor = 1});
  EXPECT_LT(folded.communication, sliced.communication / 2);
  EXPECT_GT(folded.state, 3 * sliced.state);
  EXPECT_DOUBLE_EQ(folded.forwardFlops, sliced.forwardFlops);

  const Training small = trainingOf("mixtral-8x7b", 8, 8);
  EXPECT_TRUE(checkLayout(small, {.tensor = 4, .expert = 8}));
  EXPECT_FALSE(checkLayout(small, {.tensor = 4, .expert = 8, .expertTensor = 1}));
}

TEST(Pricing, ExpertTrafficHidesBehindAnotherMicrobatch) {
  const Training training = trainingOf("mixtral-8x7b", 32, 128);
  Layout layout{.tensor = 2, .pipeline = 2, .expert = 8};
  const double paired = estimateOf(training, layout).stepSeconds;
  const double inCells = estimateOf(training, layout, "dualpipe-v").stepSeconds;
  layout.expertOverlap = ExpertOverlap::Paired;
  EXPECT_LT(estimateOf(training, layout).stepSeconds, 0.95 * paired);
  layout.expertOverlap = ExpertOverlap::InCells;
  EXPECT_LT(estimateOf(training, layout, "dualpipe-v").stepSeconds, 0.95 * inCells);
  EXPECT_EQ(estimateOf(training, layout).stepSeconds, paired) << "1f1b has no overlapped cell";
}

TEST(Pricing, NothingHidesBehindAnEmptyStage) {
  const Training training = trainingOf("mixtral-8x7b", 32, 128);
  const Workload workload = workloadOf(
      training, {.tensor = 2, .pipeline = 2, .expert = 8, .expertOverlap = ExpertOverlap::InCells});
  const Shape shape = scheduleOf("dualpipe-v", 2, 16)->shape();
  const auto savedBy = [&](const char *split) {
    return 1 - costsOf(workload, stageLoads(workload, orAbandon(parseSplit(split)), shape), shape)
                   .overlap;
  };
  EXPECT_LT(savedBy("0,0,16,16"), savedBy("4*8") / 20);
}

TEST(Pricing, ATokenCrossesTheNetworkOnceForEachNode) {
  Training training = trainingOf("deepseek-v3", 64, 64, 4096);
  const auto traffic = [&] {
    return workloadOf(training, {.expert = 64}).layersLoad(20, 2).communication;
  };
  const double copies = traffic();
  training.dispatcher = Dispatcher::DeepEp;
  // Eight experts in four of eight nodes lie in 4 x (1 - 0.75^8) = 3.6 of them.
  EXPECT_NEAR(traffic() / copies, 3.6 / 8, 0.01);
}

TEST(Pricing, GraphsSpareTheWaitForTheHost) {
  Training training = trainingOf("mixtral-8x7b", 8, 8, 256);
  const auto waitUnder = [&](CudaGraphs graphs) {
    training.cudaGraphs = graphs;
    return firstLayer(training, {.expert = 8}).host;
  };
  EXPECT_GT(waitUnder(CudaGraphs::None), waitUnder(CudaGraphs::Partial));
  EXPECT_GT(waitUnder(CudaGraphs::Partial), 0);
  EXPECT_EQ(waitUnder(CudaGraphs::Full), 0);
}

TEST(Pricing, RecomputingMoreTradesTimeForMemory) {
  const Training training = trainingOf("mixtral-8x7b", 8, 8);
  Load before = workloadOf(training, {}).layersLoad(0, 8);
  for (const char *word : {"layernorm", "layernorm,moe_act", "layernorm,moe", "full"}) {
    const Load load =
        workloadOf(training, {.recompute = orAbandon(parseRecompute(word))}).layersLoad(0, 8);
    EXPECT_GT(load.time(), before.time()) << word;
    EXPECT_LT(load.activation, before.activation) << word;
    before = load;
  }
}

TEST(Pricing, ACountRecomputesTheFirstLayersOfEachStage) {
  const Training training = trainingOf("llama-3-8b", 1, 1);
  const Load kept = firstLayer(training, {});
  const Load redone = firstLayer(training, {.recompute = Recompute::full()});
  const Load stage = workloadOf(training, {.recompute = Recompute::full(3)}).layersLoad(16, 16);
  EXPECT_NEAR(stage.time(), 3 * redone.time() + 5 * kept.time(), 1e-12);
  EXPECT_DOUBLE_EQ(stage.activation, 3 * redone.activation + 5 * kept.activation);
}

TEST(Pricing, OffloadingMovesMemoryToTheHostAndWaitsForASlowLink) {
  Training training = trainingOf("mixtral-8x7b", 8, 8);
  const Layout layout{.expert = 8, .offloaded = {Module::ExpertFc1, Module::MoeAct}};
  const Load kept = firstLayer(training, {.expert = 8});
  const Load moved = firstLayer(training, layout);
  EXPECT_GT(moved.offloaded, kept.activation / 4);
  EXPECT_DOUBLE_EQ(moved.activation + moved.offloaded, kept.activation);
  EXPECT_GT(moved.time(), kept.time());
  EXPECT_DOUBLE_EQ(estimateOf(training, layout).ranks[0].peakHostMemory, 32 * moved.offloaded);
  training.gpu.hostBandwidth *= 100;
  EXPECT_EQ(firstLayer(training, layout).time(), kept.time());
}

TEST(Pricing, NamesTheModuleThatItDoesNotKnow) {
  EXPECT_THAT(verdictOn(parseRecompute("layernorm,moe_akt").takeError()),
              HasSubstr("cannot recompute 'moe_akt'"));
  EXPECT_THAT(verdictOn(parseOffload("mlp").takeError()), HasSubstr("cannot offload 'mlp'"));
  EXPECT_EQ(orAbandon(parseRecompute("core_attn")), Recompute::selective());
}

TEST(Pricing, AdaptersSpareTheWeightsGradientsAndTheOptimizer) {
  Training training = trainingOf("llama-3-8b", 1, 1);
  const Load trained = workloadOf(training, {}).whole();
  training.loraRank = 16;
  const Load adapted = workloadOf(training, {}).whole();
  EXPECT_NEAR(adapted.state / training.model.parameters(), 2.1, 0.1);
  EXPECT_LT(adapted.weight, trained.weight / 3);
  EXPECT_LT(adapted.time(), 0.9 * trained.time());
  EXPECT_GT(adapted.activation, 0.95 * trained.activation);
}

TEST(Pricing, FrozenLayersHaveNoBackward) {
  Training training = trainingOf("llama-3-8b", 2, 8);
  const Load trained = firstLayer(training, {});
  training.frozenLayers = 16;
  const Workload workload = workloadOf(training, {.recompute = Recompute::full()});
  const Load frozen = workload.layersLoad(30, 2);
  EXPECT_EQ(frozen.time(), trained.forward);
  EXPECT_EQ(frozen.activation, 0);
  EXPECT_DOUBLE_EQ(frozen.state, trained.state / 9);
  EXPECT_EQ(workload.layersLoad(32, 2).state, trained.state);
}

TEST(Pricing, FsdpGathersAgainWhatARankCannotKeep) {
  Training training = trainingOf("llama-3-8b", 64, 1024, 1024);
  training.gpu.networkBandwidth /= 10;
  const auto estimateWith = [&](int chunks, Sharding sharding) {
    Warnings warnings;
    const Layout layout{.pipeline = 2, .sharding = sharding};
    const Source source = orAbandon(loadSource("interleaved-1f1b", {2, 32, chunks}, warnings));
    return orAbandon(
        estimate(training, workloadOf(training, layout), evenSplit(32, 2 * chunks), source));
  };
  const auto slowdown = [&](int chunks) {
    return estimateWith(chunks, Sharding::Fsdp).stepSeconds /
           estimateWith(chunks, Sharding::Zero1).stepSeconds;
  };
  EXPECT_LT(slowdown(2), 1.1);
  EXPECT_GT(slowdown(8), 1.3);
  EXPECT_LT(estimateWith(8, Sharding::Fsdp).peakMemory(),
            estimateWith(8, Sharding::Zero1).peakMemory());
}

TEST(Pricing, APredictionLayerRunsTheHeadAgain) {
  Training training = trainingOf("llama-3-8b", 1, 1);
  const Workload plain = workloadOf(training, {});
  training.model.predictionLayers = {training.model.layers.back()};
  const Workload predicting = workloadOf(training, {});
  EXPECT_DOUBLE_EQ(predicting.head.time(), 2 * plain.head.time());
  EXPECT_GT(predicting.prediction.time(), plain.layersLoad(0, 2).time());
  EXPECT_DOUBLE_EQ(predicting.prediction.state, 18 * training.model.predictionParameters());
}

TEST(Pricing, AVisionTowerRunsOnlyOnImages) {
  Training training = trainingOf("llama-3-8b", 1, 1);
  const Load plain = workloadOf(training, {}).embedding;
  training.model.visionTower = {4096, {training.model.layers.back()}, 4};
  const Load idle = workloadOf(training, {}).embedding;
  EXPECT_EQ(idle.time(), plain.time());
  EXPECT_DOUBLE_EQ(idle.state - plain.state, 18 * training.model.visionTower->parameters());
  training.imageTokens = training.sequence / 4;
  // It sees as many patches as a layer sees tokens, and with no causal mask.
  EXPECT_GT(workloadOf(training, {}).embedding.time() - plain.time(),
            firstLayer(training, {}).time());
}

TEST(Pricing, ASplitBackwardCostsMoreThanAWholeOne) {
  const Training training = trainingOf("llama-3-70b", 8, 8);
  const auto excess = [&](int tensor) {
    const Load layer = firstLayer(training, {.tensor = tensor});
    return (layer.input + layer.weight) / layer.backward;
  };
  EXPECT_GT(excess(1), 1.005);
  EXPECT_GT(excess(8), excess(1) + 0.01);
}

} // namespace
} // namespace schedc::planner

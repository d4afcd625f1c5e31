#include "planner/trainers/Export.h"
#include "planner/trainers/Megatron.h"
#include "planner/trainers/Torchtitan.h"
#include "tests/planner/Examples.h"

#include <filesystem>
#include <set>

namespace schedc::planner {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Not;
using enum Module;

Plan planWith(const Training &training, const Layout &layout, llvm::StringRef schedule) {
  const auto source = scheduleOf(schedule, layout.pipeline, layout.microbatches(training));
  return orAbandon(planOf(training, {layout, workloadOf(training, layout)}, schedule.str(), source,
                          evenSplit(training.model.depth(), source->shape().stages())));
}

TEST(Trainers, GetOnlyWhatTheyCanRun) {
  const Training training = trainingOf("mixtral-8x7b", 32, 64, 4096);
  const auto rowsFor = [&](Trainer trainer) {
    return orAbandon(plan(training, {.fixed = {.tensor = 2}, .tunes = false, .trainer = trainer}))
        .ranked;
  };
  for (const Plan &row : rowsFor(Trainer::Megatron)) {
    EXPECT_EQ(row.scheduleName, usualSchedule(row.chunks()));
    EXPECT_EQ(row.layout.sharding, Sharding::Zero1);
    if (row.chunks() > 1) {
      EXPECT_EQ(row.layout.microbatches(training) % row.layout.pipeline, 0);
    } else if (row.layout.pipeline > 1) {
      EXPECT_EQ(row.layout.expertOverlap, ExpertOverlap::None);
    }
  }
  for (const Plan &row : rowsFor(Trainer::Torchtitan)) {
    EXPECT_EQ(row.layout.sharding, Sharding::Fsdp);
    EXPECT_EQ(row.layout.expertTensorDegree(), 1);
    EXPECT_GE(row.layout.expert, 2);
    EXPECT_TRUE(row.layout.recompute.isNamed());
    EXPECT_EQ(row.layout.expertOverlap, ExpertOverlap::None);
  }
}

TEST(Trainers, RefuseFixedSettingsThatTheyLack) {
  const Training training = trainingOf("mixtral-8x7b", 64, 80, 4096);
  const auto verdict = [&](Trainer trainer, PlanOptions options) {
    options.trainer = trainer;
    return verdictOn(plan(training, options).takeError());
  };
  using enum Trainer;
  const auto overlap = ExpertOverlap::Paired;
  for (const auto &[found, wanted] : std::initializer_list<std::pair<std::string, const char *>>{
           {verdict(Megatron, {.fixed = {.sharding = Sharding::Fsdp}}), "it has no FSDP"},
           {verdict(Megatron, {.grain = Grain::HalfLayers}), "whole layers"},
           {verdict(Megatron, {.mayRecompute = true}), "puts R into the schedule"},
           {verdict(Megatron, {.fixed = {.offloaded = Modules{AttnProj}}}), "with core_attn"},
           {verdict(Megatron,
                    {.fixed = {.recompute = Recompute::full(), .expertOverlap = overlap}}),
            "while it recomputes"},
           {verdict(Megatron, {.fixed = {.pipeline = 4, .expertOverlap = overlap}, .chunks = 1}),
            "only with several chunks"},
           {verdict(Megatron, {.fixed = {1, 1, 4, 8, 1}, .chunks = 2}), "divide the microbatches"},
           {verdict(Torchtitan, {.fixed = {.sharding = Sharding::Zero1}}), "always shards"},
           {verdict(Torchtitan, {.fixed = {.recompute = Recompute::full(2)}}), "selective or full"},
           {verdict(Torchtitan, {.fixed = {.expertTensor = 2}}), "etp must be 1"},
           {verdict(Torchtitan, {.fixed = {.tensor = 4, .expert = 2}}), "a multiple of tp 4"},
           {verdict(Torchtitan, {.fixed = {.expertOverlap = overlap}}), "does not overlap"},
           {verdict(Torchtitan, {.mayOffload = true}), "offloads no activations"},
           {verdict(Schedc, {.fixed = {.offloaded = Modules{MoeAct}}}), "only Megatron-LM"},
           {verdict(Schedc, {.fixed = {.expertOverlap = overlap}, .chunks = 1}),
            "overlapped cells"}})
    EXPECT_THAT(found, AllOf(HasSubstr("usage"), HasSubstr("cannot run this"), HasSubstr(wanted)));
}

TEST(Trainers, MegatronHasRulesForEachKindOfLayer) {
  const auto refusalFor = [](const Training &training, const Layout &layout) {
    return refusalOf(Trainer::Megatron, training, layout).value_or("none");
  };
  const Training biased = trainingOf("gpt-oss-120b", 64, 64);
  EXPECT_THAT(refusalFor(biased, {.tensor = 2}), HasSubstr("only with etp 1"));
  EXPECT_EQ(refusalFor(biased, {.tensor = 2, .expertTensor = 1}), "none");

  Training hybrid = trainingOf("qwen3-next-80b", 64, 64);
  const Layout overlapping{.expert = 8, .expertOverlap = ExpertOverlap::Paired};
  EXPECT_THAT(refusalFor(hybrid, {.context = 2}), HasSubstr("no context parallelism"));
  EXPECT_EQ(refusalFor(hybrid, overlapping), "none");
  hybrid.model.layers.front().mixer.kind = Mixer::Kind::Mamba;
  EXPECT_THAT(refusalFor(hybrid, overlapping), HasSubstr("with Mamba layers"));
  hybrid.model.layers.front().mixer.summaryStride = 4;
  EXPECT_THAT(refusalFor(hybrid, {.tensor = 2}), HasSubstr("attention over summaries"));
}

TEST(Trainers, FsdpInAPipelineIsTriedWhereItSavesMemory) {
  Training training = trainingOf("llama-3-70b", 8, 32, 4096);
  training.loraRank = 16;
  const Plan winner = orAbandon(plan(training, {.fixed = {.tensor = 1, .context = 1, .pipeline = 2},
                                                .tunes = false,
                                                .trainer = Trainer::Schedc}))
                          .winner();
  EXPECT_EQ(winner.layout.sharding, Sharding::Fsdp);
  EXPECT_GT(winner.chunks(), 3);
}

TEST(Trainers, SayWhyEachKindOfLayoutIsRefused) {
  Training training = trainingOf("llama-3-8b", 64, 64);
  training.model.isTied = true;
  EXPECT_THAT(verdictOn(layoutsFor(training, {.tensor = 16}, Trainer::Torchtitan).takeError()),
              AllOf(HasSubstr("whose head is tied"), HasSubstr("tp 16 does not divide")));
}

TEST(Trainers, AGivenEpKeepsItsMeaning) {
  const Training training = trainingOf("mixtral-8x7b", 64, 64);
  const auto degreesOf = [&](const Fixed &fixed) {
    std::set<int> degrees;
    for (const Layout &layout : orAbandon(layoutsFor(training, fixed, Trainer::Megatron)))
      degrees.insert(layout.expertTensorDegree());
    return degrees;
  };
  EXPECT_THAT(degreesOf({.tensor = 4}), ElementsAre(1, 4));
  EXPECT_THAT(degreesOf({.tensor = 4, .expert = 2}), ElementsAre(4));
}

TEST(Trainers, MegatronInterleavesOnlyInRoundsThatItCanMake) {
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

TEST(Trainers, MegatronGetsNoTensorParallelismThatItRefuses) {
  const auto canRun = [](const Training &training, const Layout &layout) {
    return !refusalOf(Trainer::Megatron, training, layout);
  };
  Training experts = trainingOf("mixtral-8x7b", 16, 16);
  EXPECT_TRUE(canRun(experts, {.tensor = 2}));
  experts.hasSequenceParallelism = false;
  EXPECT_FALSE(canRun(experts, {.tensor = 2}));
  EXPECT_TRUE(canRun(experts, {}));
  EXPECT_FALSE(canRun(trainingOf("llama-3-8b", 4, 8, 1023), {.tensor = 2}));
}

TEST(Export, MegatronGetsEverySettingOfThePlan) {
  Training training = trainingOf("deepseek-v3", 64, 64);
  training.dispatcher = Dispatcher::HybridEp;
  training.cudaGraphs = CudaGraphs::Partial;
  Layout layout{.tensor = 2,
                .pipeline = 2,
                .expert = 32,
                .recompute = {.modules = {MlaUpProj, Mlp}},
                .expertTensor = 1,
                .expertOverlap = ExpertOverlap::Paired,
                .offloaded = {ExpertFc1, MoeAct}};
  EXPECT_THAT(megatronArguments(training, planWith(training, layout, "interleaved-1f1b")),
              AllOf(HasSubstr("tmL\n"), HasSubstr("--mtp-num-layers 1\n"),
                    HasSubstr("--expert-tensor-parallel-size 1\n"),
                    HasSubstr("flex --moe-flex-dispatcher-backend hybridep\n"),
                    HasSubstr("--overlap-moe-expert-parallel-comm\n"),
                    HasSubstr("--recompute-modules mla_up_proj mlp\n"),
                    HasSubstr("--offload-modules expert_fc1 moe_act\n"),
                    HasSubstr("attn moe_router moe_preprocess\n")));
  layout.recompute = Recompute::full(3);
  EXPECT_THAT(megatronArguments(training, planWith(training, layout, "1f1b")),
              HasSubstr("--recompute-method block --recompute-num-layers 3\n"));
}

TEST(Export, MegatronGetsAHybridModelsStagesAsAPattern) {
  Training training = trainingOf("llama-3-8b", 2, 2);
  std::vector<Layer> &layers = training.model.layers;
  layers.resize(4);
  layers[0].mixer.kind = Mixer::Kind::Mamba;
  layers[0].mlp = layers[2].mlp = {};
  layers[1].mixer = {};
  EXPECT_THAT(megatronArguments(training, planWith(training, {.pipeline = 2}, "1f1b")),
              AllOf(HasSubstr("--hybrid-layer-pattern M-|**-\n"), Not(HasSubstr("layout"))));
}

TEST(Export, TorchtitanGathersAsFewStagesAsPlanned) {
  const Training training = trainingOf("llama-3-8b", 4, 16, 2048);
  const Planning planning = orAbandon(plan(
      training, {.fixed = {1, 1, 2}, .chunks = 4, .tunes = false, .trainer = Trainer::Torchtitan}));
  EXPECT_THAT(torchtitanModule(training, planning.winner(), "", TorchtitanRelease::V04),
              HasSubstr("pp_max_unsharded_active_stages = 3"));
}

TEST(Export, AFolderHoldsOnlyTheFilesOfItsLastPlan) {
  const test::ScratchFolder folder;
  const Training training = trainingOf("llama-3-8b", 4, 8, 2048);
  const auto filesAfter = [&](const Planning &planning) {
    const auto paths = orAbandon(writePlan({training, planning}, folder.path()));
    std::set<std::string> names;
    for (const auto &entry : std::filesystem::directory_iterator(folder.path()))
      names.insert(entry.path().filename());
    EXPECT_EQ(names.size(), paths.size());
    return names;
  };
  const auto planFor = [&](std::optional<Trainer> trainer) {
    return orAbandon(plan(training, {.fixed = {1, 1, 4}, .tunes = false, .trainer = trainer}));
  };
  EXPECT_THAT(filesAfter(planFor({})),
              testing::IsSupersetOf({"megatron.args", "torchtitan_0_4.py", "schedule.csv"}));
  EXPECT_THAT(test::readAll(folder.path("megatron.args")), Not(HasSubstr("--bf16")));
  EXPECT_THAT(
      filesAfter(planFor(Trainer::Megatron)),
      ElementsAre("costs.json", "megatron.args", "plan.json", "program.json", "schedule.csv"));
  EXPECT_THAT(test::readAll(folder.path("megatron.args")), HasSubstr("--bf16"));

  Planning offloading = planFor(Trainer::Schedc);
  offloading.ranked = {planWith(training, {.pipeline = 4}, "pipe-offload")};
  EXPECT_THAT(filesAfter(offloading), ElementsAre("costs.json", "plan.json", "program.json"));
}

TEST(Export, MegatronLayoutsAreCompact) {
  Model model;
  EXPECT_EQ(megatronLayout(model, orAbandon(parseSplit("2,3,3,1"))), "Ett|t*3|t*3|tL");
  EXPECT_EQ(megatronLayout(model, evenSplit(6, 8)), "E|(t|)*6L");
  model.predictionLayers.resize(1);
  EXPECT_EQ(megatronLayout(model, evenSplit(80, 1)), "Et*80mL");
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
  Training training = trainingOf("llama-3-8b", 8, 64, 4096);
  training.model.isTied = true;
  const Planning free = orAbandon(plan(
      training, {.fixed = {1, 1, {}, 1, 1, Recompute::none(), Sharding::Zero1}, .tunes = false}));
  ASSERT_GT(free.winner().layout.pipeline, 1);
  EXPECT_EQ(free.forTorchtitan.value().layout.pipeline, 1);
  EXPECT_TRUE(free.forTorchtitan.value().fits);

  const Planning forced = orAbandon(plan(training, {.fixed = {.pipeline = 2}, .tunes = false}));
  EXPECT_THAT(torchtitanModule(training, forced.forTorchtitan.value(), "", TorchtitanRelease::V04),
              HasSubstr("No layout that fits suits torchtitan: it has no pipeline for a model"));
}

} // namespace
} // namespace schedc::planner

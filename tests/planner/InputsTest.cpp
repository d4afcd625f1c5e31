#include "tests/planner/Examples.h"

namespace schedc::planner {
namespace {

SourcePtr fileOf(const std::string &text) {
  return std::make_shared<const SourceFile>(SourceFile{"mine.json", text});
}

std::string llamaWith(const std::string &more) {
  return R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64, "vocab_size": 100,
             "num_attention_heads": 8, "intermediate_size": 96,
             )" +
         more + "}";
}

std::string verdictOnModel(const std::string &text) {
  return verdictOn(readModel(fileOf(text)).takeError());
}
std::string verdictOnGpu(const std::string &text) {
  return verdictOn(readGpu(fileOf(text)).takeError());
}

TEST(Model, HasThePublishedNumberOfParameters) {
  for (const auto &[name, billions] : {std::pair{"gpt2-xl", 1.557},
                                       {"llama-3-8b", 8.03},
                                       {"llama-3-70b", 70.55},
                                       {"llama-3-405b", 405.85},
                                       {"mixtral-8x7b", 46.7}})
    EXPECT_NEAR(orAbandon(loadModel(modelPath(name))).parameters() / 1e9 / billions, 1, 2e-3)
        << name;
}

TEST(Model, IgnoresOtherKeysAndNestedOnes) {
  EXPECT_EQ(
      orAbandon(readModel(fileOf(llamaWith(R"("rope": {"hidden_size": [1]}, "head_dim": null)")))),
      orAbandon(readModel(fileOf(llamaWith(R"("num_key_value_heads": 8)")))));
}

TEST(Model, ReadsSharedAndRoutedExperts) {
  const Model model = orAbandon(readModel(fileOf(R"({"model_type": "qwen2_moe", "hidden_size": 2048,
    "num_hidden_layers": 24, "num_attention_heads": 16, "num_key_value_heads": 16, "num_experts": 60,
    "num_experts_per_tok": 4, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
    "vocab_size": 151936, "mlp_only_layers": []})")));
  EXPECT_NEAR(model.parameters(), 14.3e9, 0.05e9);
}

TEST(Model, IsFoundInAFolder) {
  const test::ScratchFolder folder;
  folder.write("config.json", llamaWith(R"("head_dim": 16)"));
  EXPECT_EQ(orAbandon(loadModel(folder.path())).layers[0].mixer.keyWidth, 16);
}

TEST(Model, IsNeverGuessed) {
  EXPECT_THAT(verdictOnModel("{\n\"model_type\": \"mamba\"}"),
              HasSubstr("2: unsupported: unknown model type 'mamba'"));
  EXPECT_THAT(verdictOnModel(R"({"hidden_size": 8})"), HasSubstr("'model_type' is missing"));
  EXPECT_THAT(verdictOnModel(R"({"model_type": "gpt2"})"), HasSubstr("'n_layer' is missing"));
  EXPECT_THAT(verdictOnModel(llamaWith(R"("use_sliding_window": true)")),
              HasSubstr("3: unsupported"));
}

TEST(Model, MistakesHaveAPlace) {
  EXPECT_THAT(verdictOnModel(llamaWith(R"("head_dim": 0)")),
              HasSubstr("3: syntax: 'head_dim' must be a whole number"));
  EXPECT_THAT(verdictOnModel(llamaWith(R"("num_key_value_heads": 3)")),
              HasSubstr("3: syntax: 'num_key_value_heads' must divide"));
  EXPECT_THAT(verdictOnModel(llamaWith(R"("cut": [)")), HasSubstr("3: syntax: this is not JSON"));
  EXPECT_THAT(verdictOnModel("[]"), HasSubstr("expected an object"));
  EXPECT_THAT(verdictOnModel(std::string(100'000, '[')), HasSubstr("limit"));
}

TEST(Gpu, EveryBuiltInOneLoads) {
  EXPECT_EQ(builtInGpus().size(), 7U);
  for (const llvm::StringRef name : builtInGpus())
    EXPECT_GE(orAbandon(loadGpu(name)).usableMemory(), 70 * gibibyte);
}

TEST(Gpu, TakesWhatItLeavesOutFromAnother) {
  const Gpu gpu =
      orAbandon(readGpu(fileOf(R"({"memory_gib": 40, "like": "a100-80gb", "version": 1})")));
  EXPECT_EQ(gpu.name, "mine");
  EXPECT_EQ(gpu.memory, 40 * gibibyte);
  EXPECT_EQ(gpu.flops, 312e12);
}

// Every later release must open this file as it is.
TEST(Gpu, TheStoredSampleKeepsItsMeaning) {
  const Gpu gpu = orAbandon(loadGpu(test::projectPath("tests/samples/gpu-v1.json")));
  EXPECT_EQ(std::tuple(gpu.perNode, gpu.memory, gpu.reserved),
            std::tuple(4, 48 * gibibyte, 2 * gibibyte));
  EXPECT_EQ(std::tuple(gpu.flops, gpu.fp8Flops), std::tuple(300e12, 600e12));
  EXPECT_EQ(std::tuple(gpu.memoryBandwidth, gpu.nodeBandwidth, gpu.networkBandwidth),
            std::tuple(900e9, 32e9, 12.5e9));
  EXPECT_EQ(std::tuple(gpu.matmulEfficiency, gpu.fp8Efficiency, gpu.attentionEfficiency,
                       gpu.memoryEfficiency, gpu.linkEfficiency, gpu.overlap),
            std::tuple(0.7, 0.6, 0.5, 0.8, 0.9, 0.25));
  EXPECT_EQ(std::tuple(gpu.kernelLatency, gpu.hopLatency), std::tuple(4e-6, 8e-6));
}

TEST(Gpu, ALaterVersionIsRefusedBeforeItsNewKeys) {
  EXPECT_THAT(verdictOnGpu("{\"racks\": 2,\n\"version\": 2}"),
              HasSubstr("2: syntax: this GPU description is in format version 2"));
}

TEST(Gpu, MistakesAreNamed) {
  const auto like = [](const std::string &more) {
    return verdictOnGpu(R"({"version": 1, "like": "a100-80gb", )" + more + "}");
  };
  EXPECT_THAT(verdictOnGpu("{}"), HasSubstr("needs a \"version\", such as 1"));
  EXPECT_THAT(verdictOnGpu(R"({"version": 1, "tflops": 9})"),
              HasSubstr("lacks gpus_per_node, memory_gib"));
  EXPECT_THAT(like(R"("tflop": 1)"), HasSubstr("did you mean 'tflops'"));
  EXPECT_THAT(like(R"("matmul_efficiency": 80)"), HasSubstr("must be from 0.001 to 1"));
  EXPECT_THAT(like(R"("memory_gib": 2)"), HasSubstr("'reserved_gib' must be less"));
  EXPECT_THAT(like(R"("fp8_tflops": 600)"), HasSubstr("needs 'fp8_efficiency'"));
  EXPECT_THAT(verdictOn(loadGpu("h100-80g").takeError()), HasSubstr("did you mean 'h100-80gb'"));
}

TEST(Layout, SaysWhatDoesNotDivide) {
  const Training training = trainingOf("llama-3-70b", 96, 96, 8190);
  const auto reason = [&](const Layout &layout) {
    return checkLayout(training, layout).value_or(Diagnostic{}).message;
  };
  EXPECT_EQ(reason({.tensor = 8, .pipeline = 4}), "");
  EXPECT_THAT(reason({.tensor = 8, .pipeline = 5}), HasSubstr("does not divide 96 GPUs"));
  EXPECT_THAT(reason({.tensor = 3}), HasSubstr("64 attention heads"));
  EXPECT_THAT(reason({.context = 2}), HasSubstr("8190 tokens"));
  EXPECT_THAT(reason({.tensor = 8, .microBatch = 3}), HasSubstr("global batch of 96"));
  EXPECT_THAT(reason({.expert = 2}), HasSubstr("0 experts"));
  EXPECT_NE(reason({mostCount, mostCount, mostCount}), "");
}

} // namespace
} // namespace schedc::planner

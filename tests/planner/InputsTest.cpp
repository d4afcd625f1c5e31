#include "tests/planner/Examples.h"

namespace schedc::planner {
namespace {

std::string verdictOnGpu(const std::string &text) {
  return verdictOn(readGpu(fileOf(text)).takeError());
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

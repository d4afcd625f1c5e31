#include "planner/models/Describe.h"
#include "planner/models/Family.h"
#include "tests/planner/Examples.h"

namespace schedc::planner {
namespace {

using testing::ElementsAre;

std::string llamaWith(const std::string &more) {
  return R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64, "vocab_size": 100,
             "num_attention_heads": 8, "intermediate_size": 96,
             )" +
         more + "}";
}

std::string verdictOnModel(const std::string &text) {
  return verdictOn(readModel(fileOf(text)).takeError());
}

/// A config with `keys`, and the defaults of its family for the rest.
std::string configOf(const std::string &type, const std::string &keys) {
  return R"({"model_type": ")" + type + "\",\n" + keys + "}";
}
Model modelOf(const std::string &type, const std::string &keys) {
  return orAbandon(readModel(fileOf(configOf(type, keys))));
}
std::string verdictOnKeys(const std::string &type, const std::string &keys) {
  return verdictOnModel(configOf(type, keys));
}

TEST(Model, HasThePublishedNumberOfParameters) {
  for (const auto &[name, billions] : {std::pair{"gpt2-xl", 1.557},
                                       {"llama-3-8b", 8.03},
                                       {"llama-3-70b", 70.55},
                                       {"llama-3-405b", 405.85},
                                       {"mixtral-8x7b", 46.7},
                                       {"deepseek-v3", 671},
                                       {"gpt-oss-120b", 116.8},
                                       {"qwen3-next-80b", 79.7}})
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

TEST(Model, LayersFollowTheRuleOfTheirFamily) {
  const auto layers = [](const std::string &type, const std::string &more) {
    return describeLayers(modelOf(type, R"("num_hidden_layers": 3, )" + more));
  };
  EXPECT_THAT(layers("qwen3", R"("use_sliding_window": true, "max_window_layers": 2)"),
              ElementsAre("full, dense", "full, dense", "sliding 4096, dense"));
  EXPECT_THAT(layers("qwen3_next", R"("full_attention_interval": 2, "mlp_only_layers": [0])"),
              ElementsAre("linear, dense", "full, 10 of 512 experts", "linear, 10 of 512 experts"));
  EXPECT_THAT(layers("nemotron_h", R"("hybrid_override_pattern": "M*E")"),
              ElementsAre("mamba, no MLP", "full, no MLP", "no mixer, 2 of 8 experts"));
  EXPECT_THAT(layers("llama4_text", R"("no_rope_layers": [1, 0, 1], "moe_layers": [1])"),
              ElementsAre("chunked 8192, dense", "full, 1 of 16 experts", "chunked 8192, dense"));
}

TEST(Model, LatentAttentionHasWholeLatentsAndAllItsKeyHeads) {
  using enum Matrix::Role;
  const Model model = orAbandon(loadModel(modelPath("deepseek-v3")));
  const auto &[mixer, mlp] = model.layers.back();
  EXPECT_EQ(std::tuple(mixer.heads, mixer.keyHeads, mixer.keyWidth, mixer.valueWidth),
            std::tuple(128, 128, 192, 128));
  EXPECT_THAT(mixer.matrices, ElementsAre(Matrix{Down, 7168, 576}, Matrix{Down, 7168, 1536},
                                          Matrix{Up, 512, 128 * 256}, Matrix{Up, 1536, 128 * 192},
                                          Matrix{Out, 128 * 128, 7168}));
  EXPECT_EQ(std::tuple(mlp.width, mlp.expertGroups, mlp.groupsPerToken), std::tuple(2048, 8, 4));
}

TEST(Model, PredictsOnlyIfItsConfigSaysSo) {
  const Model model = orAbandon(loadModel(modelPath("deepseek-v3")));
  EXPECT_THAT(model.predictionLayers, ElementsAre(model.layers.back()));
  EXPECT_TRUE(modelOf("deepseek_v3", R"("num_hidden_layers": 4)").predictionLayers.empty());
  const Model hybrid = modelOf("nemotron_h", R"("hidden_size": 64, "num_nextn_predict_layers": 1)");
  ASSERT_EQ(hybrid.predictionLayers.size(), 1U);
  EXPECT_EQ(hybrid.predictionLayers[0].mixer.kind, Mixer::Kind::Full);
  EXPECT_EQ(hybrid.predictionLayers[0].mlp.experts, 8);
}

TEST(Model, ATowerHasItsWindows) {
  const VisionTower tower =
      modelOf("qwen2_5_vl", R"("hidden_size": 64)").visionTower.value_or(VisionTower());
  ASSERT_EQ(tower.layers.size(), 32U);
  EXPECT_EQ(tower.patchesPerToken, 4);
  EXPECT_EQ(tower.layers[6].mixer.reach, 8 * 8);
  EXPECT_EQ(tower.layers[7].mixer.kind, Mixer::Kind::Full);
}

TEST(Model, TakesWhatPythonWrites) {
  EXPECT_EQ(verdictOnModel(llamaWith(R"("limit": [-Infinity, Infinity, NaN], "a\"[": "NaN")")),
            "accepted");
  EXPECT_THAT(verdictOnModel(llamaWith(R"("head_dim": Infinity)")), HasSubstr("'head_dim' must"));
}

TEST(Model, TakesFullLayersOfAnyNumberFromQwen) {
  for (const std::string layers : {"1", "3"})
    EXPECT_EQ(verdictOnKeys("qwen3", R"("layer_types": ["full_attention", "full_attention"],
                                        "num_hidden_layers": )" +
                                         layers),
              "accepted");
}

// tests/python/test_model_parameters.py checks the types that transformers 5.10.1 has.
// These counts are those of 5.27.1, except Nemotron's, which is its publisher's.
TEST(Model, OtherPublishedConfigsHaveTheirSize) {
  SKIP_WITHOUT_SHARED_DATA();
  for (const auto &[name, billions] : {std::pair{"deepseek-ai--DeepSeek-V3.2", 671.9},
                                       {"MiniMaxAI--MiniMax-M3", 426.2},
                                       {"moonshotai--Kimi-K2-Instruct", 1026.4},
                                       {"moonshotai--Kimi-K2.5", 1026.9},
                                       {"nvidia--Llama-3_3-Nemotron-Super-49B-v1", 49.9},
                                       {"stepfun-ai--Step-3.7-Flash", 195.8},
                                       {"XiaomiMiMo--MiMo-7B-Base", 7.6},
                                       {"XiaomiMiMo--MiMo-V2-Flash", 308.8}})
    EXPECT_NEAR(orAbandon(loadModel(test::sharedPath(text("models/{0}.json", name)))).parameters(),
                billions * 1e9, 0.05e9)
        << name;
}

TEST(Model, WhatIsNotUnderstoodIsRefused) {
  EXPECT_THAT(verdictOnKeys("gpt_oss", R"("num_hidden_layers": 1, "layer_types": ["psychic"])"),
              HasSubstr("2: unsupported: 'layer_types[0]' must be one of full_attention, "
                        "sliding_attention, but is 'psychic'"));
  EXPECT_THAT(verdictOnKeys("gpt_oss", R"("num_hidden_layers": 1, "layer_types": [null])"),
              HasSubstr("'layer_types[0]' is missing"));
  EXPECT_THAT(verdictOnKeys("gpt_oss", R"("hidden_size": 64, "layer_types": ["full_attention"])"),
              HasSubstr("'layer_types' must have one entry for each layer"));
  EXPECT_THAT(verdictOnKeys("nemotron_h", R"("hybrid_override_pattern": "M?")"),
              HasSubstr("'hybrid_override_pattern[1]' must be one of"));
  EXPECT_THAT(verdictOnKeys("deepseek_v3", R"("hidden_size": 64, "moe_layer_freq": 2)"),
              HasSubstr("unsupported: 'moe_layer_freq'"));
  EXPECT_THAT(verdictOnKeys("gemma4", R"("text_config": {"hidden_size": 64})"),
              HasSubstr("unsupported: 'text_config.hidden_size_per_layer_input'"));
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
  EXPECT_THAT(verdictOnKeys("gemma3", "\"head_dim\": 1, \"text_config\": {\"hidden_size\": 64,\n"
                                      "\"head_dim\": \"wide\"}"),
              HasSubstr("3: syntax: 'text_config.head_dim' must be a whole number"));
  EXPECT_THAT(verdictOnKeys("mistral", R"("hidden_size": 96, "num_attention_heads": 12)"),
              HasSubstr("must divide the 12 attention heads, but is 8 when left out"));
  EXPECT_THAT(verdictOnKeys("deepseek_v3", R"("hidden_size": 64, "qk_rope_head_dim": -1)"),
              HasSubstr("'qk_rope_head_dim' must not be negative"));
  EXPECT_THAT(verdictOnKeys("qwen3_moe", R"("hidden_size": 64, "decoder_sparse_step": 0)"),
              HasSubstr("'decoder_sparse_step' must be above 0"));
  EXPECT_THAT(verdictOnModel("[]"), HasSubstr("expected an object"));
  EXPECT_THAT(verdictOnModel(std::string(100'000, '[')), HasSubstr("limit"));
}

/// A family that is like Llama but for `changes`.
SourcePtr familyWith(const std::string &changes) {
  return fileOf("{\"version\": 1, \"like\": \"llama\",\n" + changes + "}");
}
std::string verdictOnFamily(const std::string &changes) {
  return verdictOn(readModel(fileOf(llamaWith(R"("a": 1)")), familyWith(changes)).takeError());
}
std::string vocabularyOf(const std::string &formula) {
  return R"("model": {"vocabulary": ")" + formula + "\"}";
}

TEST(Family, EveryBuiltInOneLoads) {
  for (const llvm::StringRef name : builtInFamilies())
    EXPECT_EQ(verdictOn(attempt([&] {
                const Family family(fileOf(R"({"version": 1, "like": ")" + name.str() + "\"}"));
              })),
              "accepted");
}

// Every later release must open this file as it is.
TEST(Family, TheStoredSampleKeepsItsMeaning) {
  const test::ScratchFolder folder;
  folder.write("config.json", R"({"model_type": "mine", "depth": 3, "hidden_size": 64,
                                  "num_attention_heads": 4, "vocab_size": 10})");
  const Model model =
      orAbandon(loadModel(folder.path(), test::projectPath("tests/samples/family-v1.json")));
  EXPECT_THAT(describeLayers(model), ElementsAre("sliding 512, dense", "full, 2 of 6 experts",
                                                 "sliding 512, 2 of 6 experts"));
  const int attention = 64 * (5 * 64 + 1);
  const int dense = 64 * (2 * 256 + 1);
  const int sparse = 64 * (6 * 2 * 32 + 6 + 1);
  EXPECT_EQ(model.parameters(), 3 * attention + dense + 2 * sparse + 64 * (2 * 10 + 1));
}

TEST(Family, FormulasBindAsDocumented) {
  const SourcePtr config =
      fileOf(llamaWith(R"("list": [4, 5], "inner": {"size": 6}, "off": false)"));
  for (const auto &[formula, value] : {std::pair{"2 + 3 * 4 - 1", 13},
                                       {"(2 + 3) * 4 % 7", 6},
                                       {"7 / 2 * 2", 6},
                                       {"2.5 * 3 / 1", 7},
                                       {"absent ?? 1 + 1", 2},
                                       {"absent.size ?? inner.size", 6},
                                       {"list[1] + len(list) + len('abc')", 10},
                                       {"min(3, max(1, 2))", 2},
                                       {"if not 3 in list and 2 >= 2 then 1 else 1 / 0", 1},
                                       {"if off or model_type != 'llama' then 1 else hidden", 64}})
    EXPECT_EQ(orAbandon(readModel(config, familyWith(vocabularyOf(formula)))).vocabulary, value)
        << formula;
}

TEST(Family, MistakesAreNamed) {
  EXPECT_THAT(verdictOnFamily(R"("mlps": {"unused": {"widht": 1}})"),
              HasSubstr("2: syntax: 'mlps.unused.widht' is an unknown key; did you mean 'width'"));
  EXPECT_THAT(verdictOnFamily(R"("let": {"unused": "(1 +"})"),
              HasSubstr("2: syntax: 'let.unused' is no formula: expected a name or a value"));
  EXPECT_THAT(verdictOnFamily(vocabularyOf("'open")), HasSubstr("is no formula"));
  EXPECT_THAT(verdictOnFamily(vocabularyOf("vocab_sise")), HasSubstr("'vocab_sise' is missing"));
  EXPECT_THAT(verdictOnFamily(vocabularyOf("vocabulary + 1")), HasSubstr("depends on itself"));
  EXPECT_THAT(verdictOnFamily(vocabularyOf("1 / 2")),
              HasSubstr("'model.vocabulary' must be a whole number from 1"));
  EXPECT_THAT(verdictOnFamily(R"("mixers": {"full_attention": {"matrices": {"gate": ["in"]}}})"),
              HasSubstr("must be [role, inputs, outputs]"));
  EXPECT_THAT(verdictOnFamily(R"("mlps": {"dense": {"like": "dense"}})"),
              HasSubstr("has no 'like' itself"));
  EXPECT_THAT(verdictOn(readModel(fileOf("{}"), fileOf(R"({"version": 2})")).takeError()),
              HasSubstr("this family is in format version 2"));
}

TEST(Family, RecursionIsBounded) {
  EXPECT_THAT(verdictOnFamily(vocabularyOf(std::string(10'000, '('))), HasSubstr("limit"));
  std::string chain = R"("let": {"n20": 1)";
  for (int link = 0; link < 20; ++link) {
    chain += text(", \"n{0}\": \"", link);
    for (int depth = 0; depth < 99; ++depth)
      chain += "not ";
    chain += text("n{0}\"", link + 1);
  }
  EXPECT_THAT(verdictOnFamily(chain + "}, " + vocabularyOf("n0")), HasSubstr("more than 16 names"));
}

} // namespace
} // namespace schedc::planner

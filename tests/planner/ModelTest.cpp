#include "tests/planner/Examples.h"

namespace schedc::planner {
namespace {

std::string llamaWith(const std::string &more) {
  return R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64, "vocab_size": 100,
             "num_attention_heads": 8, "intermediate_size": 96,
             )" +
         more + "}";
}

std::string verdictOnModel(const std::string &text) {
  return verdictOn(readModel(fileOf(text)).takeError());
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

} // namespace
} // namespace schedc::planner

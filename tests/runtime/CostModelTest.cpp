// What tuned steps conclude from their measurements.

#include "runtime/tuning/CostModel.h"
#include "runtime/Errors.h"
#include "tests/runtime/conformance/Conformance.h"

#include <random>

namespace schedc::test {
namespace {

using testing::HasSubstr;

TEST(TimeCurve, FindsAllThreeTermsDespiteAnActionThatWasHeldUp) {
  const TimeCurve truth{{2e-3, 1e-5, 2e-8}};
  std::vector<Sample> samples;
  for (const int64_t rows : {1, 2})
    for (int64_t length = 16; length <= 2048; length *= 2)
      samples.push_back({{rows, length}, truth.at({rows, length})});
  samples[3].value *= 30;
  const TimeCurve fitted = TimeCurve::fittedTo(samples);
  for (const MicrobatchSize size : {MicrobatchSize{1, 8}, {3, 100}, {1, 8192}})
    EXPECT_NEAR(fitted.at(size) / truth.at(size), 1, 0.05);
}

TEST(TimeCurve, GoesByTheTokensUntilSizesShowOtherwise) {
  const TimeCurve ofOne = TimeCurve::fittedTo({{{2, 50}, 1.0}, {{2, 50}, 1.0}});
  EXPECT_NEAR(ofOne.at({1, 400}), 4, 1e-9);
  const TimeCurve ofTwo = TimeCurve::fittedTo({{{1, 10}, 3.0}, {{1, 20}, 4.0}});
  EXPECT_NEAR(ofTwo.at({1, 50}), 7, 1e-9);
  // Noise may make the longer one the faster, but no length may take less than nothing.
  const TimeCurve ofNoise = TimeCurve::fittedTo({{{1, 100}, 1.1}, {{1, 101}, 1.0}});
  EXPECT_NEAR(ofNoise.at({1, 100}), 1.05, 0.06);
  EXPECT_GT(ofNoise.at({1, 10000}), 1);
  EXPECT_FALSE(TimeCurve::fittedTo({{{1, 10}, 0.0}}).isKnown());
}

TEST(MemoryCurve, IsNeverLowForAnySumOfItsTerms) {
  std::mt19937 random(1); // NOLINT(cert-msc*): a test has to repeat.
  const auto upTo = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 300; ++trial) {
    std::array<double, 6> factors = {};
    for (double &factor : factors)
      factor = upTo(2) == 1 ? 0 : static_cast<double>(upTo(1000));
    const auto bytesAt = [&](MicrobatchSize size) {
      double bytes = 0;
      for (int term = 0; term < 6; ++term)
        bytes += factors[term] * std::pow(size.rows, term / 3) * std::pow(size.length, term % 3);
      return bytes;
    };
    MemoryCurve curve;
    for (int64_t count = upTo(12); count > 0; --count) {
      const MicrobatchSize size{upTo(2), upTo(100)};
      curve.add({size, std::ceil(bytesAt(size) / 512) * 512}); // As an allocator rounds.
    }
    for (int query = 0; query < 30; ++query) {
      const MicrobatchSize size{upTo(5), upTo(1000)};
      ASSERT_GE(curve.at(size) * (1 + 1e-12), bytesAt(size)) << "in trial " << trial;
    }
  }
}

TEST(MemoryCurve, BecomesTightWithMoreLengths) {
  MemoryCurve curve;
  curve.add({{1, 100}, 100'000});
  EXPECT_EQ(curve.at({1, 200}), 400'000);
  EXPECT_EQ(curve.at({3, 50}), 300'000);
  for (const int64_t length : {10, 30, 50})
    curve.add({{1, length}, 1000.0 * static_cast<double>(length)});
  EXPECT_NEAR(curve.at({1, 75}), 75'000, 1);
  EXPECT_LT(curve.at({1, 200}), 230'000);
}

TEST(MemoryCurve, AllowsForASmallerMicrobatchThatTookMore) {
  MemoryCurve curve;
  for (const Sample sample : {Sample{{1, 10}, 900}, {{1, 10}, 100}, {{1, 20}, 200}})
    curve.add(sample);
  EXPECT_EQ(curve.at({1, 20}), 900);
}

CostModel modelOfOneStage() {
  StageModel stage;
  stage.seconds[0].factors = {1.0 / 3, 1e-7 / 3, 0};
  for (const int64_t length : {10, 40}) {
    const auto tokens = static_cast<double>(length);
    stage.activation.add({{1, length}, tokens * tokens});
    stage.retained.add({{1, length}, 20 * tokens});
    stage.message.add({{1, length}, tokens});
  }
  return {.stages = {stage}, .latency = 0.1};
}

TEST(CostModel, CoversEachAmountOfEachPipelinesMicrobatch) {
  const CostModel model = modelOfOneStage();
  const Costs costs = model.costsFor({{{1, 10}, {1, 10}}, {{1, 10}, {1, 40}}}, Costs(1));
  const auto sizeOf = [&](schedc::Value value, int microbatch) {
    return costs.sizeOf(value, {0, Pass::Forward, microbatch});
  };
  EXPECT_DOUBLE_EQ(sizeOf(schedc::Value::Activation, 0), 100);
  EXPECT_DOUBLE_EQ(sizeOf(schedc::Value::Activation, 1), 1600);
  EXPECT_GE(sizeOf(schedc::Value::Retained, 0), 200);
  EXPECT_GE(sizeOf(schedc::Value::Retained, 1), 800);
  EXPECT_DOUBLE_EQ(sizeOf(schedc::Value::Checkpoint, 1), 1600) << "it was not measured";
}

TEST(CostModel, ReadsBackToTheLastBit) {
  const CostModel model = modelOfOneStage();
  const std::vector<MicrobatchSize> sizes = {{1, 17}, {3, 55}};
  EXPECT_EQ(orThrow(readCostModel(textOf(model), 1)).costsFor(sizes, Costs(1)),
            model.costsFor(sizes, Costs(1)));
}

TEST(CostModel, ADamagedOneIsRefused) {
  const auto refusalOf = [](const std::string &stage, int stages = 1) {
    return failureOf(
        [&] { orThrow(readCostModel(R"({"version": 1, "stages": [)" + stage + "]}", stages)); });
  };
  EXPECT_THAT(refusalOf(R"({"activation": [[1, 2, 3]]})", 2),
              HasSubstr("is for 1 stage, but the schedule has 2"));
  EXPECT_THAT(refusalOf("{}"), HasSubstr("1:27: stage 0 has no 'activation'"));
  EXPECT_THAT(refusalOf(R"({"activation": [[1, 2]]})"),
              HasSubstr("in 'activation' of stage 0, expected three numbers"));
  EXPECT_THAT(refusalOf(R"({"activation": [[0, 2, 3]]})"), HasSubstr("a number from 1 to"));
  EXPECT_THAT(refusalOf(R"({"forward": [0, -1, 0]})"), HasSubstr("found -1"));
  EXPECT_THAT(failureOf([] { orThrow(readCostModel(R"({"version": 2})", 1)); }),
              HasSubstr("use a later schedc"));
}

} // namespace
} // namespace schedc::test

#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

llvm::Expected<Costs> read(const std::string &json, ListLength length = ListLength::Exact) {
  return readCosts(fileOf("costs.json", json), /*stages=*/2, length);
}

/// I, W and B of the last stage.
std::array<double, 3> backwardsOf(const std::string &json) {
  const StageCosts stage = valueOf(read(json)).stages.back();
  return {stage.backwardInput, stage.backwardWeight, stage.backward};
}

TEST(Costs, EveryKeyHasADefault) {
  const Costs costs = valueOf(read("{}"));
  EXPECT_EQ(costs.stages, std::vector(2, StageCosts{1, 1, 1, 2, 0, 1, 1, 0}));
  EXPECT_EQ(std::tuple(costs.overlap, costs.latency, costs.bandwidth),
            std::tuple(1, 0, Costs::unlimited));
  EXPECT_EQ(valueOf(read(R"({"bandwidth": null})")), costs);
}

TEST(Costs, AWholeBackwardAndItsPartsFollowEachOther) {
  EXPECT_THAT(backwardsOf(R"({"backward_input": 3, "backward_weight": [9, 4]})"),
              ElementsAre(3, 4, 7));
  EXPECT_THAT(backwardsOf(R"({"backward": [9, 5]})"), ElementsAre(2.5, 2.5, 5));
  EXPECT_THAT(backwardsOf(R"({"backward": 5, "backward_input": 3})"), ElementsAre(3, 1, 5));
}

TEST(Costs, AnIRetainsTheWholeActivationUnlessTold) {
  EXPECT_EQ(valueOf(read(R"({"activation": [2, 3]})")).stages[1].retained, 3);
  EXPECT_EQ(valueOf(read(R"({"activation": [2, 3], "retained": 0})")).stages[1].retained, 0);
}

TEST(Costs, CommentsAndTrailingCommasAreAllowed) {
  EXPECT_EQ(valueOf(read("# a\n{ // b\n \"forward\": /* c */ [1e1, 2.5,], }\r\n// d")),
            valueOf(read(R"({"forward": [10, 2.5]})")));
}

TEST(Costs, WhatIsWrongIsRefusedWithItsPlace) {
  const std::vector<std::pair<const char *, const char *>> cases = {
      {R"({"foward": 1})", "syntax 1:2: unknown key 'foward'; did you mean 'forward'?\nthe keys"},
      {R"({"static": 1, "static": 2})", "syntax 1:15: the key 'static' is given twice"},
      {R"({"forward": [1, 2, 3]})", "syntax 1:13: 'forward' lists 3 numbers, but there are 2 "
                                    "stages: give one for each, or a single number"},
      {R"({"forward": []})", "syntax 1:13: 'forward' lists 0 numbers"},
      {R"({"forward": [1, -2]})", "syntax 1:17: 'forward' cannot be negative, but it is -2"},
      {R"({"latency": [1, 2]})", "syntax 1:13: 'latency' takes one number, not a list"},
      {R"({"bandwidth": 0})", "syntax 1:15: 'bandwidth' must be above zero; leave it out"},
      {R"({"forward": "1"})", R"(syntax 1:13: expected a number, found '"1"}')"},
      {R"({"forward": NaN})", "syntax 1:13: expected a number, found 'NaN}'"},
      {R"({"forward": 5ms})", "syntax 1:13: expected a number, found '5ms}'"},
      {R"({"forward": 1,5})", "syntax 1:15: expected a string in double quotes, found '5}'"},
      {R"({"forward": [[[[1]]]]})", "syntax 1:14: expected a number"},
      {R"({"forward": 1e101})", "limit 1:13: 'forward' is past the limit of 1e+100"},
      {R"({"forward": 1e999})", "limit 1:13: '1e999' is beyond the range of numbers"},
      {R"({"forward": 1)", "syntax 1:14: expected ',' or '}', found the end of the file"},
      {"{} {}", "syntax 1:4: expected the end of the file, found '{}'"},
      {"{ /* }", "syntax 1:3: this comment never ends"},
      {"", "syntax 1:1: expected '{', found the end of the file"},
  };
  for (const auto &[json, verdict] : cases)
    EXPECT_THAT(verdictOf(read(json)), StartsWith(verdict));
}

TEST(Costs, ReadBackExactly) {
  const Costs costs = valueOf(read(R"({"forward": [0.1, 1e-7], "backward": 0.3, "bandwidth": 3})"));
  std::string json;
  llvm::raw_string_ostream out(json);
  writeCosts(costs, out);
  EXPECT_EQ(valueOf(read(json)), costs);
}

TEST(Costs, RecuttingKeepsTheModelsTotals) {
  const Costs model =
      valueOf(read(R"({"forward": [2, 4, 6], "message": [7, 8, 9]})", ListLength::Any));
  const Costs halves = model.recut(2);
  EXPECT_EQ(halves.stages[0], (StageCosts{4, 1.5, 1.5, 3, 8, 1.5, 1.5, 0}));
  EXPECT_EQ(halves.stages[1], (StageCosts{8, 1.5, 1.5, 3, 9, 1.5, 1.5, 0}));
  EXPECT_EQ(model.recut(6).stages[3], (StageCosts{2, 0.5, 0.5, 1, 8, 0.5, 0.5, 0}));
  EXPECT_EQ(model.recut(3), model);
}

} // namespace
} // namespace schedc::test

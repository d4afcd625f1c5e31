// A tie holds, or the step says how it has failed.

#include "tests/runtime/conformance/Conformance.h"

#include <ATen/ops/ones.h>

namespace schedc::test {
namespace {

using testing::HasSubstr;

TEST_P(Conformance, ATieThatJoinsNothingIsRefused) {
  onRanks(2, [](const Mesh &mesh) {
    const auto misspell = [&](std::vector<Stage> &stages) {
      if (mesh.rank() == 1)
        stages[0].tied = {{"tables", stages[0].tied.at("table")}};
    };
    EXPECT_THAT(failureOf(mesh, [&] { Twins(mesh, compile("1f1b", 2, 2), "tied", {}, misspell); }),
                testing::ContainsRegex("the tied weight 'tables?' of stage . joins nothing.*did "
                                       "you mean 'tables?'"));
  });
}

TEST_P(Conformance, ATieMayLieWithinOneStage) {
  onRanks(2, [](const Mesh &mesh) {
    const at::Tensor weight = at::ones({1}, mesh.device()).requires_grad_();
    const Stage layer{[=](const Tensors &in) { return Tensors{in[0].mul(weight)}; },
                      {weight},
                      {{"weight", weight}}};
    const Loss sum = [](const Tensors &out, const Tensors &) { return out[0].sum(); };
    Pipeline(compile("1f1b", 2, 1), mesh, {joinLayers({layer, layer}, {2, 0})[mesh.rank()]}, sum)
        .step({{at::ones({1}, mesh.device())}});
    if (mesh.rank() == 0) {
      EXPECT_EQ(weight.grad().item<float>(), 2);
    }
  });
}

TEST_P(Conformance, OneWeightUnderTwoNamesIsRefused) {
  onRanks(2, [](const Mesh &mesh) {
    const auto nameTwice = [](std::vector<Stage> &stages) {
      stages[0].tied["head"] = stages[0].tied.at("table");
    };
    EXPECT_THAT(failureOf(mesh, [&] { Twins(mesh, compile("1f1b", 2, 2), "tied", {}, nameTwice); }),
                HasSubstr("has another name already"));
  });
}

std::string failureAfterChangingOneCopy(const Mesh &mesh, void (*change)(const at::Tensor &)) {
  Twins twins(mesh, compile("1f1b", 2, 2), "tied");
  const Batch batch = twins.model.batch({.rows = 2});
  twins.step(batch);
  if (mesh.rank() == 1)
    change(twins.model.layers.back().tied.at("table"));
  return failureOf(mesh, [&] { twins.pipeline.step(batch); });
}

TEST_P(Conformance, CopiesThatDifferInOneElementHaveComeApart) {
  onRanks(2, [](const Mesh &mesh) {
    EXPECT_THAT(failureAfterChangingOneCopy(
                    mesh, [](const at::Tensor &table) { table.detach()[3][1].mul_(1 + 1e-15); }),
                HasSubstr("has come apart: its copies on ranks 0 and 1 differ"));
  });
}

TEST_P(Conformance, CopiesOfWhichOneIsFrozenHaveComeApart) {
  onRanks(2, [](const Mesh &mesh) {
    EXPECT_THAT(failureAfterChangingOneCopy(
                    mesh, [](const at::Tensor &table) { table.requires_grad_(false); }),
                HasSubstr("are not both frozen"));
  });
}

TEST_P(Conformance, AWeightThatNoCopyUsesKeepsNoGradient) {
  onMesh(2, 2, [](const Mesh &mesh) {
    for (const bool shards : {false, true}) {
      const auto makeWeight = [&] { return at::ones({2}, mesh.device()).requires_grad_(); };
      const at::Tensor used = makeWeight();
      const at::Tensor usedByOneReplica = makeWeight();
      const at::Tensor unusedTie = makeWeight();
      const Stage stage{[&](const Tensors &in) {
                          const at::Tensor output = in[0].mul(used);
                          return Tensors{mesh.replica() == 1 ? output.add(usedByOneReplica)
                                                             : output};
                        },
                        {used, usedByOneReplica, makeWeight(), unusedTie},
                        {{"unused", unusedTie}}};
      const Loss sum = [](const Tensors &out, const Tensors &) { return out[0].sum(); };
      Pipeline pipeline(compile("zb-h1", 2, 2), mesh, {stage}, sum, {.shardParameters = shards});
      for (int step = 0; step < 2; ++step)
        pipeline.step({{at::ones({2, 2}, mesh.device())}});
      std::vector<bool> hasGradient;
      for (const at::Tensor &parameter : pipeline.parameters())
        hasGradient.push_back(parameter.grad().defined());
      EXPECT_THAT(hasGradient, testing::ElementsAre(true, true, false, false));
    }
  });
}

} // namespace
} // namespace schedc::test

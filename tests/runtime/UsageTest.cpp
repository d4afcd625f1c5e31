// The runtime's answers to a trainer's mistakes.

#include "tests/runtime/conformance/Conformance.h"
#include "tests/support/Files.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/ones.h>

namespace schedc::test {
namespace {

using testing::HasSubstr;

const Stage identity{[](const Tensors &in) { return in; }};

std::string failureOnOneRank(const std::vector<Stage> &stages, const Loss &loss,
                             const Batch &batch) {
  return failureOf([&] {
    runOnThreads(1, {}, [&](const Mesh &mesh) {
      Pipeline(compile("1f1b", 1, 2), mesh, stages, loss).step(batch);
    });
  });
}

TEST(JoinLayers, CoversThirtyLayersOnFourStagesOnceEach) {
  std::vector<int> visited;
  std::vector<Stage> layers(30);
  for (int index = 0; index < 30; ++index)
    layers[index].forward = [&, index](const Tensors &in) {
      visited.push_back(index);
      return in;
    };
  std::vector<size_t> ends;
  for (const Stage &stage : joinLayers(layers, 4)) {
    stage.forward({});
    ends.push_back(visited.size());
  }
  EXPECT_THAT(ends, testing::ElementsAre(8, 16, 23, 30));
  EXPECT_EQ(std::ranges::adjacent_find(visited, std::greater_equal()), visited.end());
  EXPECT_EQ(failureOf([&] { joinLayers(layers, {7, 7, 7, 7}); }),
            "stages of 7, 7, 7, 7 layers do not cover each of 30 layers once");
}

TEST(JoinLayers, KeepsWhatEachLayerCarriesApart) {
  Stage layer;
  layer.forwardSlice = [](const Tensors &in, Carried &carried) {
    at::Tensor &sum = carried["sum"];
    sum = sum.defined() ? sum.add(in[0]) : in[0];
    return Tensors{sum};
  };
  const Stage stage = joinLayers({layer, layer}, 1).front();
  const Tensors one = {at::ones({1})};
  Carried carried;
  for (const float expected : {1.0F, 3.0F, 6.0F})
    EXPECT_EQ(stage.forwardSlice(one, carried)[0].item<float>(), expected);
  EXPECT_EQ(stage.forward(one)[0].item<float>(), 1);
}

TEST(JoinLayers, DropsNoLoss) {
  const Stage plain{[](const Tensors &in) { return in; }};
  Stage head = plain;
  head.loss = [](const Tensors &out, const Tensors &) { return out[0].sum(); };
  const std::vector<Stage> stages = joinLayers({head}, 3);
  EXPECT_TRUE(!stages[0].loss && !stages[1].loss && stages[2].loss);
  EXPECT_EQ(failureOf([&] { joinLayers({head, plain}, 1); }),
            "a layer with a loss must be the last of its stage, but stage 0 goes on");
}

TEST(RuntimeUsage, MistakesAreNamed) {
  const Batch batch{{at::ones({4, 3})}};
  const Loss whole = [](const Tensors &out, const Tensors &) { return out[0]; };
  EXPECT_THAT(failureOnOneRank({identity, identity}, whole, batch),
              HasSubstr("gives this rank 1 stage (0), but 2 were handed over"));
  EXPECT_THAT(failureOnOneRank({Stage()}, whole, batch), HasSubstr("stage 0 has no forward"));
  EXPECT_THAT(failureOnOneRank({identity}, nullptr, batch),
              HasSubstr("the last stage needs a loss"));
  EXPECT_THAT(failureOnOneRank({identity}, whole, batch),
              HasSubstr("the loss must be one number, but it is Float[2, 3]"));
  EXPECT_THAT(failureOnOneRank({identity}, whole, {{at::ones({1})}}),
              HasSubstr("cannot split a batch of 1 row into 2 parts"));
}

TEST(RuntimeUsage, ALossWithNoGradientIsAnError) {
  const at::Tensor weight = at::ones({1}).requires_grad_();
  const Stage stage{[=](const Tensors &in) { return Tensors{in[0].mul(weight)}; }, {weight}};
  const Loss cutOff = [](const Tensors &out, const Tensors &) { return out[0].sum().detach(); };
  const Loss selfRun = [](const Tensors &out, const Tensors &) {
    out[0].sum().backward();
    return out[0].sum().detach();
  };
  const Batch batch{{at::ones({4})}};
  EXPECT_THAT(failureOnOneRank({stage}, cutOff, batch),
              HasSubstr("the loss of stage 0 has no gradient"));
  EXPECT_THAT(failureOnOneRank({stage}, selfRun, batch),
              HasSubstr("ran its own backward, which the step cannot scale"));
  weight.mutable_grad().reset();
  runOnThreads(1, {}, [&](const Mesh &mesh) {
    Pipeline(compile("zb-h1", 1, 2), mesh, {stage}, selfRun, {.reduction = Reduction::Sum})
        .step(batch);
  });
  EXPECT_EQ(weight.grad().item<float>(), 4);
}

TEST(RuntimeUsage, TheFirstStageMayChangeItsMicrobatchInPlace) {
  const at::Tensor weight = at::ones({1}).requires_grad_();
  const Stage stage{[=](const Tensors &in) { return Tensors{in[0].mul_(2).mul(weight)}; }};
  const Loss mean = [](const Tensors &out, const Tensors &) { return out[0].mean(); };
  runOnThreads(1, {}, [&](const Mesh &mesh) {
    Pipeline(compile("gpipe", 1, 2), mesh, {stage}, mean).step({{at::ones({4})}});
  });
  EXPECT_EQ(weight.grad().item<float>(), 2);
}

TEST(RuntimeUsage, AutocastCoversTheForwardsAlone) {
  std::vector<bool> wasOn;
  const at::Tensor weight = at::ones({1}).requires_grad_();
  const Stage stage{[&](const Tensors &in) {
    const at::Tensor output = in[0].mul(weight);
    wasOn.push_back(at::autocast::is_autocast_enabled(at::kCPU));
    output.register_hook(
        [&](const at::Tensor &) { wasOn.push_back(at::autocast::is_autocast_enabled(at::kCPU)); });
    return Tensors{output};
  }};
  const Loss sum = [](const Tensors &out, const Tensors &) { return out[0].sum(); };
  runOnThreads(1, {}, [&](const Mesh &mesh) {
    at::autocast::set_autocast_enabled(at::kCPU, true);
    Pipeline(compileCsv("0F0,1F0,1I0,0B0,1W0"), mesh, {stage, stage}, sum).step({{at::ones({1})}});
    EXPECT_TRUE(at::autocast::is_autocast_enabled(at::kCPU));
  });
  EXPECT_THAT(wasOn, testing::ElementsAre(true, true, false, false));
}

TEST(RuntimeUsage, TheTrainerCanAskWhichStagesDoNotSplit) {
  runOnThreads(1, {}, [](const Mesh &mesh) {
    Twins twins(mesh, CompiledSchedule("interleaved-zb", {1, 2, 3}), "mlp", {},
                [](std::vector<Stage> &stages) { stages[1].splitsBackward = false; });
    twins.step(twins.model.batch({.rows = 2}));
    twins.expectEqualGradients();
    EXPECT_THAT(twins.pipeline.unsplitStages(),
                testing::ElementsAre(testing::Pair(1, "how the stage was declared")));
  });
}

TEST(RuntimeUsage, TheCompilersVerdictArrivesAsAnError) {
  EXPECT_THAT(failureOf([] { compileCsv("0F0,0W0,0I0"); }), HasSubstr("deadlock on rank 0"));
  EXPECT_THAT(failureOf([] {
                CompiledSchedule("gpipe", {.ranks = 2, .microbatches = 8, .memoryLimit = 4});
              }),
              HasSubstr("the memory limit is 4"));
}

TEST(RuntimeUsage, ScatterRefusesRowsThatReplicasCannotShareEvenly) {
  runOnThreads(1, {.replicas = 2}, [](const Mesh &mesh) {
    EXPECT_THAT(failureOf([&] { scatterBatch(mesh, compile("1f1b", 1, 1), {{at::ones({7})}}); }),
                HasSubstr("cannot share 7 rows"));
  });
}

TEST(RuntimeUsage, AStagesOwnExceptionIsNested) {
  const Stage broken{[](const Tensors &) -> Tensors { throw std::domain_error("mine"); }};
  runOnThreads(1, {}, [&](const Mesh &mesh) {
    try {
      Pipeline(compile("1f1b", 1, 1), mesh, {broken}, nullptr).step({});
      FAIL() << "the step went through";
    } catch (const Error &error) {
      EXPECT_THROW(std::rethrow_if_nested(error), std::domain_error);
    }
  });
}

TEST(RuntimeUsage, ARankThatThrowsOutsideAStepEndsTheOthers) {
  const auto body = [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 2), "mlp");
    if (mesh.rank() == 1)
      throw std::domain_error("no data");
    EXPECT_THAT(failureOf([&] { twins.pipeline.step(twins.model.batch({.rows = 2})); }),
                HasSubstr("no data"));
  };
  EXPECT_THROW(runOnThreads(2, {}, body), std::domain_error);
}

TEST(RuntimeUsage, UnfreezingALaterStageWorksAfterForgetShapes) {
  runOnThreads(3, {}, [](const Mesh &mesh) {
    Twins twins(mesh, compile("zb-h1", 3, 2), "frozen");
    const auto setSecondStage = [&](bool learns) {
      for (const models::Model *model : {&twins.model, &twins.unsplit})
        for (const at::Tensor &parameter :
             models::parametersOf(models::stagesOf(*model, twins.schedule, 1)))
          parameter.requires_grad_(learns);
    };
    for (const bool learns : {false, true}) {
      setSecondStage(learns);
      twins.pipeline.forgetShapes();
      twins.step(twins.model.batch({.rows = 2}));
    }
    twins.expectEqualGradients();
  });
}

} // namespace
} // namespace schedc::test

// A pipeline's losses and gradients are those of the unsplit model.

#include "dsl/Library.h"
#include "tests/runtime/conformance/Conformance.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/ones.h>

#include <random>
#include <thread>

namespace schedc::test {
namespace {

void expectTrainsLikeUnsplit(const Mesh &mesh, const CompiledSchedule &schedule,
                             const std::string &model) {
  SCOPED_TRACE(model);
  Twins twins(mesh, schedule, model);
  twins.step(twins.model.batch({.rows = 2 * schedule.microbatches()}));
  twins.expectEqualGradients();
}

TEST_P(Conformance, EveryModelUnderEverySchedule) {
  onRanks(2, [](const Mesh &mesh) {
    for (const dsl::LibraryEntry &entry : dsl::library()) {
      SCOPED_TRACE(entry.name.str());
      if (const CompiledSchedule schedule = compileNear(entry.name.str(), 2, 5);
          !schedule.isInference())
        for (const models::Kind &kind : models::registry())
          expectTrainsLikeUnsplit(mesh, schedule, kind.name.str());
    }
  });
}

TEST_P(Conformance, FourRanksCarryASkipConnectionUnderEverySchedule) {
  onRanks(4, [](const Mesh &mesh) {
    for (const dsl::LibraryEntry &entry : dsl::library())
      if (const CompiledSchedule schedule = compile(entry.name.str(), 4, 8);
          !schedule.isInference())
        expectTrainsLikeUnsplit(mesh, schedule, "skip");
  });
}

TEST_P(Conformance, OneRankRunsAllChunks) {
  onRanks(1, [](const Mesh &mesh) { expectTrainsLikeUnsplit(mesh, compile("zbv", 1, 3), "tied"); });
}

TEST_P(Conformance, EightRanksRunFewerMicrobatchesThanRanks) {
  onRanks(8, [](const Mesh &mesh) {
    for (int microbatches = 1; microbatches < 8; ++microbatches)
      expectTrainsLikeUnsplit(mesh, compile("1f1b", 8, microbatches), "reused");
    expectTrainsLikeUnsplit(mesh, compile("gpipe", 8, 2), "reused");
  });
}

TEST_P(Conformance, TheCountOfMicrobatchesMayChangeWhileTheFirstStepsAreMeasured) {
  onMesh(2, 2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("zbv", 2, 4), "tied");
    for (const int microbatches : {4, 1, 3, 3, 4, 1}) {
      twins.pipeline.setMicrobatches(microbatches);
      twins.step(twins.model.batch({.rows = 2 * microbatches}));
    }
    twins.expectEqualGradients();
  });
}

TEST_P(Conformance, InterleavingTakesAnyNumberOfMicrobatches) {
  onRanks(4, [](const Mesh &mesh) {
    for (const int microbatches : {3, 9, 10})
      expectTrainsLikeUnsplit(mesh, compile("interleaved-1f1b", 4, microbatches), "reused");
  });
}

TEST_P(Conformance, RanksThatSleepAtRandomGetTheSameGradients) {
  onRanks(4, [](const Mesh &mesh) {
    std::mt19937 engine(mesh.rank());
    Twins twins(mesh, compile("interleaved-1f1b", 4, 8), "mlp", {},
                [&](std::vector<Stage> &stages) {
                  for (Stage &stage : stages)
                    stage.forward = [&engine, forward = stage.forward](const Tensors &inputs) {
                      std::this_thread::sleep_for(std::chrono::microseconds(engine() % 3000));
                      return forward(inputs);
                    };
                });
    for (int step = 0; step < 3; ++step)
      twins.step(twins.model.batch({.rows = 8, .seed = step}));
    twins.expectEqualGradients();
  });
}

TEST_P(Conformance, ResultsFollowTheirMicrobatchInAnyOrder) {
  onRanks(2, [](const Mesh &mesh) {
    // Losses out of order; then two backwards ahead of either send, and the sends reversed.
    expectTrainsLikeUnsplit(
        mesh, compileCsv("0F0,0F1,0F2,0I1,0B2,0I0,0W0,0W1\n1F2,1F0,1B2,1F1,1I0,1B1,1W0"), "mlp");
    expectTrainsLikeUnsplit(mesh,
                            compileCsv("0F0,0F1,0SEND_F1,0SEND_F0,0RECV_B1,0RECV_B0,0B0,0B1\n"
                                       "1RECV_F1,1RECV_F0,1F0,1F1,1B0,1B1,1SEND_B1,1SEND_B0"),
                            "mlp");
  });
}

TEST_P(Conformance, MicrobatchesMayBeUnevenAndLengthsMayChangeWhileAccumulating) {
  onRanks(3, [](const Mesh &mesh) {
    Twins twins(mesh, compile("zb-h1", 3, 3), "transformer");
    int seed = 0;
    for (const int length : {4, 9, 4, 2, 9}) // The rows are cut into 3, 3 and 2.
      twins.step(twins.model.batch({.rows = 8, .seed = ++seed, .length = length}));
    twins.expectEqualGradients();
  });
}

TEST_P(Conformance, FourAccumulatedStepsEqualOneLargeBatch) {
  onMesh(2, 2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("zb-h2", 2, 2), "tied");
    const Batch whole = twins.model.batch({.rows = 16});
    for (const Batch &quarter : split(whole, 4))
      twins.pipeline.step(twins.shareOf(quarter), {.scale = 0.25});
    models::stepUnsplit(twins.unsplit, whole);
    twins.expectEqualGradients();
  });
}

TEST_P(Conformance, SummedLossesWeighMicrobatchesByTheirTokens) {
  onRanks(2, [](const Mesh &mesh) {
    const CompiledSchedule schedule = compile("1f1b", 2, 3);
    const models::Config config{.stages = 2, .device = mesh.device()};
    const models::Model model = models::make("transformer", config);
    const models::Model unsplit = models::make("transformer", config);
    const std::vector<Batch> microbatches = {model.batch({1, 0, 7}), model.batch({3, 1, 2}),
                                             model.batch({2, 2, 5})};
    constexpr double tokens = 7 + 6 + 10;
    for (const Batch &each : microbatches)
      models::stepUnsplit(unsplit, each, static_cast<double>(each.targets[0].numel()) / tokens);

    const Loss perToken = [](const Tensors &outputs, const Tensors &targets) {
      return at::cross_entropy_loss(outputs[0].flatten(0, 1), targets[0].flatten(), {},
                                    at::Reduction::Sum)
          .div(tokens);
    };
    Pipeline pipeline(schedule, mesh, models::stagesOf(model, schedule, mesh.rank()), perToken,
                      {.reduction = Reduction::Sum});
    pipeline.stepMicrobatches(microbatches);
    EXPECT_LE(models::gradientError(pipeline.parameters(), models::parametersOf(models::stagesOf(
                                                               unsplit, schedule, mesh.rank()))),
              tolerance);
  });
}

void expectEvaluatesLikeUnsplit(Twins &twins, const Batch &batch) {
  const StepResult result = twins.pipeline.evaluate(batch);
  if (twins.mesh.rank() != twins.schedule.rankOf(twins.schedule.stages() - 1))
    return;
  const std::vector<Batch> microbatches = split(batch, twins.schedule.microbatches());
  ASSERT_EQ(result.outputs.size(), microbatches.size());
  for (size_t index = 0; index < microbatches.size(); ++index)
    EXPECT_LE(models::relativeError(result.outputs[index][0],
                                    models::forwardUnsplit(twins.unsplit, microbatches[index])[0]),
              tolerance);
  EXPECT_LE(models::relativeError(
                result.loss,
                twins.unsplit.loss(models::forwardUnsplit(twins.unsplit, batch), batch.targets)),
            tolerance);
}

TEST_P(Conformance, EvaluationAndTrainingAlternate) {
  onRanks(2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("dualpipe-v", 2, 4), "masked");
    for (int round = 0; round < 2; ++round) {
      expectEvaluatesLikeUnsplit(twins, twins.model.batch({.rows = 5, .seed = round}));
      twins.step(twins.model.batch({.rows = 4, .seed = 2 + round}));
    }
    twins.expectEqualGradients();
  });
}

TEST_P(Conformance, ForwardOnlyEvaluatesAndRefusesToTrain) {
  onRanks(3, [](const Mesh &mesh) {
    Twins twins(mesh, compile("forward-only", 3, 4), "transformer");
    const Batch batch = twins.model.batch({.rows = 4});
    EXPECT_EQ(failureOf([&] { twins.pipeline.step(batch); }),
              "this schedule has no backward, so it can only evaluate");
    expectEvaluatesLikeUnsplit(twins, batch);
  });
}

TEST_P(Conformance, LargeMessagesCrossInBothDirections) {
  onRanks(2, [](const Mesh &mesh) {
    const at::TensorOptions options = at::TensorOptions(mesh.device()).dtype(at::kFloat);
    const int64_t count = GetParam().largeMessageBytes / 4;
    const at::Tensor weight = at::ones({1}, options).mul(2 + mesh.rank()).requires_grad_();
    const Stage stage{
        [&](const Tensors &in) { return Tensors{in[0].expand({1, count}).mul(weight)}; }, {weight}};
    const Loss ends = [](const Tensors &out, const Tensors &) {
      return out[0][0][0].add(out[0][0][-1]);
    };
    Pipeline(compile("1f1b", 2, 4), mesh, {stage}, ends).step({{at::ones({4, 1}, options)}});
    EXPECT_EQ(weight.grad().item<float>(), 2 * (3 - mesh.rank()));
  });
}

} // namespace
} // namespace schedc::test

// Steps that each have a program of their own train as the unsplit model.

#include "tests/runtime/conformance/Conformance.h"
#include "tests/support/Files.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <random>

namespace schedc::test {
namespace {

/// Not every device of the suite keeps statistics, and no limit is set here.
PipelineOptions tunedWith(StepTuning tuning) {
  return {.memoryInUse = [] { return 0; }, .stepTuning = std::move(tuning)};
}

/// Each replica has other lengths, and the unsplit model gets the microbatches of them all.
void stepRagged(Twins &twins, int step) {
  const int count = twins.pipeline.microbatches();
  std::minstd_rand random(step + 1);
  std::vector<Batch> own;
  for (int index = 0; index < twins.mesh.replicas() * count; ++index) {
    const Batch batch =
        twins.model.batch({.rows = 1, .seed = index, .length = 2 + static_cast<int>(random() % 9)});
    models::stepUnsplit(twins.unsplit, batch, 1.0 / (twins.mesh.replicas() * count));
    if (index / count == twins.mesh.replica())
      own.push_back(batch);
  }
  twins.pipeline.stepMicrobatches(own);
}

TEST_P(Conformance, TunedStepsTrainLikeTheUnsplitModel) {
  onRanks(2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("zbv", 2, 4), "tied",
                tunedWith({.mayRecompute = true, .learningSteps = 3}));
    for (int step = 0; step < 4; ++step)
      stepRagged(twins, step);
    twins.pipeline.setMicrobatches(3);
    stepRagged(twins, 4);
    twins.expectEqualGradients();
  });
}

TEST_P(Conformance, TunedStepsTakeGraphsCopiesAndSlices) {
  onRanks(3, [](const Mesh &mesh) {
    Twins twins(mesh, compile(projectPath("tests/samples/every-statement-v2.sched"), 3, 4),
                "two-encoders", tunedWith({.learningSteps = 2}));
    for (int step = 0; step < 3; ++step)
      twins.step(twins.model.batch({.rows = 5, .seed = step, .length = 5 + step}));
    twins.expectEqualGradients();
  });
}

TEST_P(Conformance, ShardedReplicasWithOtherLengthsRunOneTunedProgram) {
  onMesh(2, 2, [](const Mesh &mesh) {
    PipelineOptions options = tunedWith({.learningSteps = 2});
    options.shardParameters = true;
    options.gatheredStages = 1;
    Twins twins(mesh, compile("interleaved-1f1b", 2, 3), "transformer", options);
    for (int step = 0; step < 3; ++step)
      stepRagged(twins, step);

    const auto hash = static_cast<int64_t>(
        std::hash<std::string>()(twins.pipeline.lastTunedStep().program) % INT32_MAX);
    for (const Tensors &theirs : gatherTensors(mesh, {at::tensor({hash})}))
      EXPECT_EQ(theirs.front().cpu().item<int64_t>(), hash);
    // The norm covers every slice of the gradients.
    at::Tensor squares = at::zeros({}, at::kDouble);
    for (const at::Tensor &parameter : models::parametersOf(twins.unsplit.layers))
      squares += parameter.grad().cpu().square().sum();
    EXPECT_LE(models::relativeError(twins.pipeline.clipGradientNorm(1e9).cpu(), squares.sqrt()),
              tolerance);
  });
}

} // namespace
} // namespace schedc::test

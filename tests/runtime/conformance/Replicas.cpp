// Meshes of pipeline ranks x replicas, and moving data across them.

#include "tests/runtime/conformance/Conformance.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/arange.h>

namespace schedc::test {
namespace {

void descend(const Tensors &parameters) {
  for (const at::Tensor &parameter : parameters)
    if (parameter.grad().defined())
      parameter.detach().sub_(parameter.grad(), 0.5);
}

double clipUnsplit(const Tensors &parameters, double maxNorm) {
  double squares = 0;
  for (const at::Tensor &parameter : parameters)
    squares += parameter.grad().defined() ? parameter.grad().square().sum().item<double>() : 0;
  for (const at::Tensor &parameter : parameters)
    if (parameter.grad().defined())
      parameter.grad().mul_(std::min(1.0, maxNorm / (std::sqrt(squares) + 1e-6)));
  return std::sqrt(squares);
}

/// Accumulates, clips, updates and evaluates for two rounds. The weights must then be the unsplit
/// model's.
void expectLearnsLikeUnsplit(const Mesh &mesh, const CompiledSchedule &schedule,
                             const std::string &model, bool shards) {
  SCOPED_TRACE(model + (shards ? ", sharded" : ""));
  constexpr double maxNorm = 0.01;
  Twins twins(mesh, schedule, model, {.shardParameters = shards});
  const Tensors all = models::parametersOf(twins.unsplit.layers);
  const int rows = schedule.microbatches() * mesh.replicas();
  for (int round = 0; round < 2; ++round) {
    twins.zeroGradients();
    twins.step(twins.model.batch({rows, 2 * round}));
    twins.step(twins.model.batch({rows, 2 * round + 1}));
    const double norm = clipUnsplit(all, maxNorm);
    EXPECT_GT(norm, maxNorm);
    EXPECT_NEAR(twins.pipeline.clipGradientNorm(maxNorm).item<double>(), norm, norm * tolerance);
    descend(twins.pipeline.parameters());
    descend(all);
    twins.pipeline.evaluate(twins.shareOf(twins.model.batch({rows, 9})));
  }
  for (const auto &[actual, expected] :
       llvm::zip_equal(twins.pipeline.wholeParameters(), twins.expected))
    EXPECT_LE(models::relativeError(actual, expected), 1e-13);
}

void expectMeshLearns(const Mesh &mesh) {
  for (const bool shards : {false, true}) {
    expectLearnsLikeUnsplit(mesh, compile("zb-h1", mesh.ranks(), 3), "tied", shards);
    // Tied within a rank.
    expectLearnsLikeUnsplit(mesh, compile("zbv", mesh.ranks(), 2), "tied", shards);
    // With four chunks, stages are released and gathered again within a step.
    expectLearnsLikeUnsplit(mesh, CompiledSchedule("interleaved-zb", {mesh.ranks(), 4, 4}),
                            "frozen", shards);
  }
}

TEST_P(Conformance, Mesh2x2LearnsLikeTheUnsplitModel) { onMesh(2, 2, expectMeshLearns); }
TEST_P(Conformance, Mesh2x4LearnsLikeTheUnsplitModel) { onMesh(2, 4, expectMeshLearns); }
TEST_P(Conformance, Mesh4x2LearnsLikeTheUnsplitModel) { onMesh(4, 2, expectMeshLearns); }

TEST_P(Conformance, ShardedStagesHoldNoMemoryBetweenSteps) {
  onMesh(2, 2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 2), "mlp", {.shardParameters = true});
    twins.step(twins.model.batch({.rows = 4}));
    int64_t whole = 0;
    int64_t held = 0;
    for (const at::Tensor &parameter :
         models::parametersOf(models::stagesOf(twins.model, twins.schedule, mesh.rank()))) {
      whole += parameter.numel();
      EXPECT_EQ(parameter.storage().nbytes(), 0U);
    }
    for (const at::Tensor &slice : twins.pipeline.parameters())
      held += slice.numel();
    EXPECT_EQ(held, whole / 2);
  });
}

TEST_P(Conformance, CopiesStartEqualAndStayIdenticalToTheLastBit) {
  onMesh(2, 2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 2), "tied", {}, [&](std::vector<Stage> &stages) {
      stages[0].tied.at("table").detach().add_(mesh.rank() + 2 * mesh.replica());
    });
    twins.step(twins.model.batch({.rows = 4}));
    twins.expectEqualGradients();
    descend(twins.pipeline.parameters());
    const std::vector<Tensors> copies =
        gatherTensors(mesh, {twins.model.layers.front().tied.at("table")});
    for (const Tensors &copy : copies)
      EXPECT_TRUE(copy[0].equal(copies[0][0]));
  });
}

TEST_P(Conformance, ScatterAndGatherWorkFromAnyRoot) {
  onMesh(3, 2, [](const Mesh &mesh) {
    const CompiledSchedule schedule = compile("1f1b", 3, 2);
    const Stage addExtra{[](const Tensors &in) { return Tensors{in[0].add(in[1])}; }};
    const Loss distance = [](const Tensors &out, const Tensors &targets) {
      return out[0].sub(targets[0]).mean();
    };
    Pipeline pipeline(schedule, mesh, {addExtra}, distance);
    for (int root = 0; root < 3; ++root) {
      const bool isRoot = mesh.rank() == root && mesh.replica() == 0;
      const at::Tensor rows = at::arange(4, at::kDouble);
      const Batch mine = scatterBatch(
          mesh, schedule, isRoot ? Batch{{rows}, {rows.neg()}, {rows.mul(10)}} : Batch(), root);
      EXPECT_EQ(mine.inputs.size(), mesh.rank() == 0 ? 1U : 0U);
      EXPECT_EQ(mine.targets.size(), mesh.rank() == 2 ? 1U : 0U);

      const StepResult all = gatherResults(mesh, schedule, pipeline.evaluate(mine), root);
      ASSERT_EQ(all.outputs.size(), isRoot ? 4U : 0U);
      for (size_t row = 0; row < all.outputs.size(); ++row) {
        EXPECT_EQ(all.outputs[row][0].item<double>(), 31 * row);
        EXPECT_EQ(all.losses[row].item<double>(), 32 * row);
        EXPECT_EQ(all.loss.item<double>(), 48);
      }
    }
  });
}

} // namespace
} // namespace schedc::test

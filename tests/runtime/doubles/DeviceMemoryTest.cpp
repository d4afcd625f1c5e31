// The bytes on the device and on the host, against what was proved.

#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/Errors.h"
#include "runtime/tuning/CostModel.h"
#include "simulator/Simulate.h"
#include "tests/runtime/doubles/FakeDevice.h"
#include "tests/runtime/doubles/Launchers.h"

#include <ATen/ops/ones.h>

namespace schedc::test {
namespace {

constexpr int64_t activationBytes = int64_t{1} << 16;

/// Saves one activation. All else that it makes is so small that it is lost in the rounding.
Stage stageOn(c10::Device device) {
  const at::Tensor weight = at::ones({1}, device).requires_grad_();
  return {[=](const Tensors &in) {
            const at::Tensor saved = at::empty({activationBytes / 4}, device).narrow(0, 0, 1);
            return Tensors{in[0].add(weight.mul(saved.fill_(3)))};
          },
          {weight}};
}

at::Tensor sumOfOutputs(const Tensors &outputs, const Tensors &) { return outputs[0].sum(); }

std::vector<RankFigures> provedFor(const CompiledSchedule &schedule) {
  return orThrow(simulate(schedule.impl().source, schedule.impl().costs)).ranks;
}

TEST(DeviceMemory, FallsWithEachOffloadedChunkJustAsTheProofDoes) {
  std::vector<int64_t> peaks;
  for (const int offloaded : {0, 2, 4}) {
    const CompiledSchedule schedule("pipe-offload", {4, 12, 4, {{"offloaded", offloaded}}});
    const std::vector<RankFigures> proved = provedFor(schedule);
    const auto body = [&](const Mesh &mesh) {
      Pipeline pipeline(schedule, mesh, std::vector(4, stageOn(mesh.device())), sumOfOutputs);
      const Batch batch{{at::ones({12, 1}, mesh.device())}};
      pipeline.step(batch);
      const int allocations = fake::memoryUse().pinnedAllocations;
      pipeline.step(batch);

      const fake::MemoryUse use = fake::memoryUse();
      EXPECT_EQ(use.mostOnDevice / activationBytes, proved[mesh.rank()].peakMemory);
      EXPECT_LE(use.pinnedBytes / activationBytes, proved[mesh.rank()].peakHostMemory);
      EXPECT_EQ(use.pinnedBytes >= activationBytes, proved[mesh.rank()].peakHostMemory > 0);
      EXPECT_EQ(use.pinnedAllocations, allocations) << "the pool is reused";
      if (mesh.rank() == 0)
        peaks.push_back(use.mostOnDevice / activationBytes);
    };
    EXPECT_THAT(runOnDoubles(4, {}, {}, body), testing::IsEmpty());
  }
  EXPECT_TRUE(peaks[0] > peaks[1] && peaks[1] > peaks[2]) << testing::PrintToString(peaks);
}

TEST(DeviceMemory, AForwardThatIsRecomputedKeepsNoActivation) {
  const CompiledSchedule schedule =
      compileScript("rank r { repeat 6 { F } repeat 6 { R B } }", 2, 6);
  const auto body = [&](const Mesh &mesh) {
    Pipeline(schedule, mesh, {stageOn(mesh.device())}, sumOfOutputs)
        .step({{at::ones({6, 1}, mesh.device())}});
    EXPECT_EQ(fake::memoryUse().mostOnDevice / activationBytes, 1);
  };
  EXPECT_THAT(runOnDoubles(2, {}, {}, body), testing::IsEmpty());
}

TEST(DeviceMemory, AProfileHasTheCostsOfRecomputingAndOffloading) {
  const CompiledSchedule schedule = compileScript("rank r { F O F D R B(0, 1) L B }", 2, 2);
  const auto body = [&](const Mesh &mesh) {
    Pipeline pipeline(schedule, mesh, {stageOn(mesh.device())}, sumOfOutputs,
                      {.memoryInUse = [] { return fake::memoryUse().onDevice; }});
    pipeline.step({{at::ones({2, 1}, mesh.device())}}, {.measure = true});
    const Costs costs = orThrow(readCosts(orThrow(decodeText("profile", pipeline.profile())), 2));
    EXPECT_NE(costs.hostBandwidth, Costs::unlimited);
    for (const StageCosts &stage : costs.stages) {
      EXPECT_GT(stage.recompute.value_or(0), 0);
      EXPECT_NEAR(stage.activation, activationBytes, 256);
      EXPECT_LT(stage.checkpoint, 256);
    }
  };
  EXPECT_THAT(runOnDoubles(2, {}, {}, body), testing::IsEmpty());
}

TEST(DeviceMemory, TunedStepsOffloadToStayWithinTheLimit) {
  // A rank has two stages, so even one microbatch does not fit unless something leaves.
  const CompiledSchedule schedule(
      "zbv", {.ranks = 2, .microbatches = 4, .memoryLimit = 1.5 * activationBytes});
  std::string model;
  const auto trainWith = [&](const StepTuning &tuning, int steps) {
    return [&, tuning, steps](const Mesh &mesh) {
      Pipeline pipeline(
          schedule, mesh, std::vector(2, stageOn(mesh.device())), sumOfOutputs,
          {.memoryInUse = [] { return fake::memoryUse().onDevice; }, .stepTuning = tuning});
      for (int step = 0; step < steps; ++step)
        pipeline.step({{at::ones({4, 1}, mesh.device())}});
      mesh.synchronize();
      if (const std::string learnt = pipeline.costModel(); mesh.rank() == 0)
        model = learnt;
      if (!tuning.costModel.empty()) {
        EXPECT_EQ(fake::memoryUse().mostOnDevice / activationBytes, 1);
        EXPECT_GE(fake::memoryUse().pinnedBytes, activationBytes);
      }
    };
  };
  EXPECT_THAT(runOnDoubles(2, {}, {}, trainWith({.mayOffload = true}, 1)), testing::IsEmpty());
  // So many steps that the first programs are let go, while the device runs behind the host.
  EXPECT_THAT(runOnDoubles(2, {}, {}, trainWith({.mayOffload = true, .costModel = model}, 35)),
              testing::IsEmpty());
}

TEST(DeviceMemory, TheWorkspacesOfProductsAreNotLearntAsActivations) {
  const auto body = [&](const Mesh &mesh) {
    const at::Tensor weight = at::ones({2, 2}, mesh.device()).requires_grad_();
    const Stage stage{[=](const Tensors &in) { return Tensors{in[0].mm(weight)}; }, {weight}};
    Pipeline pipeline(
        CompiledSchedule("zb-h1", {.ranks = 2, .microbatches = 2}), mesh, {stage}, sumOfOutputs,
        {.memoryInUse = [] { return fake::memoryUse().onDevice; }, .stepTuning = StepTuning()});
    pipeline.step({{at::ones({2, 2}, mesh.device())}});
    EXPECT_GE(fake::memoryUse().onDevice, 2 * fake::workspaceBytes);

    const CostModel model = orThrow(readCostModel(pipeline.costModel(), 2));
    EXPECT_TRUE(model.stages[1].retained.isKnown());
    for (const StageModel &learnt : model.stages) {
      EXPECT_LT(learnt.activation.at({1, 2}), 256);
      EXPECT_LT(learnt.retained.at({1, 2}), 256);
    }
  };
  EXPECT_THAT(runOnDoubles(2, {}, {}, body), testing::IsEmpty());
}

} // namespace
} // namespace schedc::test

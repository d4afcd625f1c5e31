// What only a device can show: that the host does not wait, and how a failure reaches a trainer
// that has moved on.

#include "runtime/mesh/MeshImpl.h"
#include "tests/runtime/doubles/FakeDevice.h"
#include "tests/runtime/doubles/Launchers.h"
#include "tests/support/Files.h"

#include <ATen/ops/ones.h>
#include <c10/core/DeviceGuard.h>

#include <latch>

namespace schedc::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

void runCleanly(int ranks, const MeshOptions &options, const RankBody &body,
                const Doubles &doubles = {}) {
  EXPECT_THAT(runOnDoubles(ranks, options, doubles, body), IsEmpty());
}

void expectSteadyStepsNeverWait(const Mesh &mesh, const std::string &source,
                                const std::string &model, bool shards) {
  SCOPED_TRACE(source + " " + model);
  const auto addUnusedWeight = [&](std::vector<Stage> &stages) {
    stages[0].parameters.push_back(at::ones({3}, mesh.device()).requires_grad_());
  };
  Twins twins(mesh, compile(source, 2, 4), model, {.shardParameters = shards, .bucketBytes = 256},
              addUnusedWeight);
  const Batch batch = twins.model.batch({.rows = 4});
  const auto train = [&] {
    twins.zeroGradients();
    twins.pipeline.step(batch);
    twins.pipeline.clipGradientNorm(1);
    twins.pipeline.evaluate(batch);
  };
  for (int step = 0; step < 4; ++step) // It measures these, and lowers again.
    train();
  const int before = fake::hostWaits();
  train();
  train();
  EXPECT_EQ(fake::hostWaits(), before);
  mesh.synchronize();
  EXPECT_GT(fake::hostWaits(), before) << "the double does not see a wait";
}

TEST(OnADevice, TheHostNeverWaitsInASteadyStep) {
  runCleanly(2, {.replicas = 2}, [](const Mesh &mesh) {
    for (const bool shards : {false, true}) {
      expectSteadyStepsNeverWait(mesh, "1f1b", "tied", shards);
      expectSteadyStepsNeverWait(mesh, "dualpipe-v", "skip", shards);
    }
  });
}

/// After a first evaluation, rank 0's second returns while its send waits for rank 1.
void evaluateAhead(const Mesh &mesh, const std::function<void(Twins &, const Batch &)> &then) {
  Twins twins(mesh, compile("1f1b", 2, 1), "mlp");
  const Batch batch = twins.model.batch({.rows = 1});
  twins.pipeline.evaluate(batch);
  if (mesh.rank() == 0)
    twins.pipeline.evaluate(batch);
  then(twins, batch);
}

TEST(OnADevice, AStepReturnsBeforeItsTransfersEnd) {
  std::latch hasReturned(1);
  runCleanly(2, {}, [&](const Mesh &mesh) {
    evaluateAhead(mesh, [&](Twins &twins, const Batch &batch) {
      if (mesh.rank() == 0)
        return hasReturned.count_down();
      hasReturned.wait();
      twins.pipeline.evaluate(batch);
    });
  });
}

/// Rank 1 never makes its second call, and stays until `body` has returned on rank 0.
void withRankOneAbsent(const MeshOptions &options, const Doubles &doubles, const RankBody &body) {
  std::latch isOver(1);
  const auto run = [&](const Mesh &mesh) {
    evaluateAhead(mesh, [&](Twins &, const Batch &) {
      if (mesh.rank() == 1)
        return isOver.wait();
      body(mesh);
      isOver.count_down();
    });
  };
  runCleanly(2, options, run, doubles);
}

TEST(OnADevice, OurDiagnosisComesBeforeTheGroupsOwnTimeout) {
  withRankOneAbsent({}, {{.timeout = std::chrono::seconds(8)}}, [](const Mesh &mesh) {
    EXPECT_THAT(failureOf([&] { mesh.synchronize(); }),
                testing::ContainsRegex("rank 0 was stuck in 0SEND_F0 .* to rank 1: timed out just "
                                       "ahead of the process group's own timeout of 8 s"));
  });
}

TEST(OnADevice, AFailureBetweenCallsAbortsNothingUntilTheNextCall) {
  withRankOneAbsent({}, {}, [](const Mesh &mesh) {
    Mesh::Impl &impl = mesh.impl();
    impl.alarm.raise({Alarm::Origin::Peer, "rank 1 failed"});
    std::this_thread::sleep_for(15 * glance);
    // Connecting and the first send. An abort would end the second send too.
    EXPECT_LE(impl.pipeline.streams->finished(), 2U);
    EXPECT_THAT(failureOf([&] { mesh.synchronize(); }), HasSubstr("to rank 1: rank 1 failed"));
  });
}

TEST(OnADeviceDeathTest, ATrainerThatWaitsForAFailedStepIsEnded) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto readResult = [](const Mesh &mesh) {
    mesh.impl().alarm.timeout = Seconds(0.5);
    at::ones({1}, mesh.device()).item();
  };
  EXPECT_EXIT(withRankOneAbsent({}, {}, readResult), testing::ExitedWithCode(1),
              "ending the process.*rank 0 was stuck in 0SEND_F0 .* to rank 1: timed out");
}

TEST(OnADevice, AMeshLeavesTheCurrentDeviceAsItIs) {
  const fake::Gpu other(1, /*hasOneQueue=*/false);
  const fake::Gpu current(0, /*hasOneQueue=*/false);
  const Mesh mesh = Mesh::fromProcessGroups(nullptr, nullptr, {.device = other.device});
  std::optional<c10::Device> withinStage;
  const Stage stage{[&](const Tensors &in) {
    withinStage = fake::currentStream().device();
    return in;
  }};
  Pipeline(compile("1f1b", 1, 1), mesh, {stage}, nullptr).evaluate({});
  EXPECT_EQ(withinStage, other.device);
  EXPECT_EQ(fake::currentStream().device(), current.device);
}

TEST(OnADevice, AStepIsMeasuredWithEvents) {
  const ScratchFolder folder;
  runCleanly(2, {.replicas = 2}, [&](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 2), "mlp");
    twins.pipeline.step(twins.model.batch({.rows = 2}), {.measure = true});
    twins.pipeline.writeTrace(folder.path("trace.json"));
  });
  EXPECT_THAT(readAll(folder.path("trace.json")),
              testing::ContainsRegex(R"("dur":[1-9][0-9.]*,"name":"1B1")"));
}

} // namespace
} // namespace schedc::test

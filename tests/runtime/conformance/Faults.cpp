// Whatever goes wrong, every rank ends with an error that says where it was and whom it waited for.

#include "runtime/mesh/MeshImpl.h"
#include "tests/runtime/conformance/Conformance.h"

#include <thread>

namespace schedc::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

const auto namesActionLineAndPeer = ContainsRegex(
    R"([0-9][A-Z_]+[0-9] \(1f1b.sched:[0-9]+:[0-9]+, phase [a-z]+\) (to|from) rank [0-9])");

/// Lets `change` alter the outputs of rank 1's stage, from its `call`-th forward on.
auto fromCall(const Mesh &mesh, int call, const std::function<void(Tensors &)> &change) {
  return [=](std::vector<Stage> &stages) {
    if (mesh.rank() != 1 || mesh.replica() != 0)
      return;
    stages[0].forward = [=, calls = 0, forward = stages[0].forward](const Tensors &inputs) mutable {
      Tensors outputs = forward(inputs);
      if (++calls >= call)
        change(outputs);
      return outputs;
    };
  };
}

TEST_P(Conformance, AStageThatThrowsEndsEveryRank) {
  onMesh(3, 2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 3, 4), "mlp", {},
                fromCall(mesh, 3, [](Tensors &) { throw std::domain_error("out of cheese"); }));
    const Batch batch = twins.model.batch({.rows = 4});
    const std::string failure = failureOf(mesh, [&] { twins.pipeline.step(batch); });
    EXPECT_THAT(failure, AllOf(HasSubstr("rank 1 of replica 0 failed in 1F2"),
                               HasSubstr("out of cheese"), namesActionLineAndPeer));
    EXPECT_EQ(failureOf(mesh, [&] { twins.pipeline.step(batch); }), failure);
  });
}

TEST_P(Conformance, ARankThatUnwindsPastItsMeshTellsTheOthers) {
  try {
    onRanks(2, [](const Mesh &mesh) {
      Twins twins(mesh, compile("1f1b", 2, 2), "mlp");
      if (mesh.rank() == 0)
        throw std::domain_error("no data");
      EXPECT_THAT(failureOf(mesh, [&] { twins.pipeline.step({}); }),
                  AllOf(ContainsRegex("no data|left with an exception"), namesActionLineAndPeer));
    });
  } catch (const std::domain_error &error) {
    EXPECT_STREQ(error.what(), "no data");
  }
}

TEST_P(Conformance, AWrongShapeIsCaughtBeforeItIsSent) {
  onRanks(3, [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 3, 4), "mlp", {},
                fromCall(mesh, 6, [](Tensors &out) { out[0] = out[0].t(); }));
    const Batch batch = twins.model.batch({.rows = 8});
    twins.step(batch);
    EXPECT_THAT(failureOf(mesh, [&] { twins.pipeline.step(batch); }),
                AllOf(HasSubstr("wrong shape: stage 1 gave Double[8, 2] with gradient, but rank 2 "
                                "expects Double[2, 8]"),
                      namesActionLineAndPeer));
  });
}

TEST_P(Conformance, ShapesMayDependOnDataIfThatIsDeclared) {
  onRanks(3, [](const Mesh &mesh) {
    int extra = 0;
    Twins twins(
        mesh, compile("1f1b", 3, 4), "mlp", {.dynamicShapes = true},
        fromCall(mesh, 1, [&](Tensors &out) { out.push_back(out[0].repeat({++extra, 1})); }));
    twins.step(twins.model.batch({.rows = 4}));
    twins.expectEqualGradients();
  });
}

TEST_P(Conformance, InputsPastTheDeclaredLengthAreRefused) {
  onRanks(2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 2), "transformer", {.largestInputs = {{2, 8}}});
    twins.step(twins.model.batch({.rows = 4, .length = 8}));
    twins.step(twins.model.batch({.rows = 3, .length = 5}));
    twins.expectEqualGradients();
    EXPECT_THAT(
        failureOf(mesh, [&] { twins.pipeline.step(twins.model.batch({.rows = 4, .length = 9})); }),
        HasSubstr("an input is Long[2, 9], but the largest declared is [2, 8]"));
  });
}

TEST_P(Conformance, RanksWithDifferentProgramsNeverStart) {
  onRanks(3, [](const Mesh &mesh) {
    const std::string failure =
        failureOf(mesh, [&] { Twins(mesh, compile("1f1b", 3, mesh.rank() == 2 ? 5 : 4), "mlp"); });
    EXPECT_THAT(failure, AllOf(HasSubstr("the programs differ"), HasSubstr("5 microbatches"),
                               namesActionLineAndPeer));
  });
}

TEST_P(Conformance, RanksThatMakeDifferentCallsAreTold) {
  onRanks(2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 2), "mlp");
    const Batch batch = twins.model.batch({.rows = 2});
    EXPECT_THAT(failureOf(mesh,
                          [&] {
                            mesh.rank() == 0 ? twins.pipeline.step(batch)
                                             : twins.pipeline.evaluate(batch);
                          }),
                HasSubstr("this rank called evaluate, but rank 0 called step"));
  });
}

TEST_P(Conformance, ARankThatAloneForgetsItsShapesIsTold) {
  onRanks(2, [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 2), "mlp");
    const Batch batch = twins.model.batch({.rows = 2});
    twins.step(batch);
    if (mesh.rank() == 0)
      twins.pipeline.forgetShapes();
    EXPECT_THAT(failureOf(mesh, [&] { twins.pipeline.step(batch); }),
                AllOf(HasSubstr("called forgetShapes and step"), HasSubstr("called step")));
  });
}

TEST_P(Conformance, ASilentRankTimesTheOthersOut) {
  constexpr std::chrono::seconds timeout{3};
  onRanks(2, [=](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 4), "mlp", {}, fromCall(mesh, 6, [=](Tensors &) {
                  static thread_local bool hasSlept = false;
                  if (!std::exchange(hasSlept, true))
                    std::this_thread::sleep_for(2 * timeout);
                }));
    // Only after a first step, since a GPU and NCCL take their time to start.
    twins.step(twins.model.batch({.rows = 4}));
    mesh.synchronize();
    mesh.impl().alarm.timeout = timeout;
    const std::string failure =
        failureOf(mesh, [&] { twins.pipeline.step(twins.model.batch({.rows = 4})); });
    EXPECT_THAT(failure, AllOf(HasSubstr("timed out after 3 s"), namesActionLineAndPeer));
  });
}

} // namespace
} // namespace schedc::test

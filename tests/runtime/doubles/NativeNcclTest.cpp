// The native NCCL transport, on the fake device and a double of NCCL.

#include "runtime/mesh/NativeNccl.h"
#include "runtime/mesh/MeshImpl.h"
#include "runtime/mesh/Threads.h"
#include "tests/runtime/conformance/Conformance.h"
#include "tests/runtime/doubles/FakeDevice.h"
#include "tests/runtime/doubles/FakeNccl.h"

#include <torch/csrc/distributed/c10d/HashStore.hpp>

namespace schedc::test {
namespace {

void launchNative(int ranks, const MeshOptions &options, const RankBody &body) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  forEachPlace(ranks * options.replicas, [&](int place) {
    const fake::Gpu gpu(place, /*hasOneQueue=*/false);
    const auto [pipeline, replicas] =
        nativeMemberships(seatsOf(place, ranks, options.replicas, store), "127.0.0.1", options,
                          {gpu.device, fake::currentStreamHandle});
    body(Mesh(std::make_shared<Mesh::Impl>(gpu.device, pipeline, replicas, options)));
  });
  EXPECT_THAT(fake::takeViolations(), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(NativeNccl, Conformance,
                         testing::Values(Launcher{"native", launchNative}));

TEST(NativeTransport, AnAsynchronousErrorEndsEveryRank) {
  launchNative(2, {}, [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 4), "mlp");
    if (mesh.rank() == 1)
      fake::breakNetwork();
    EXPECT_THAT(failureOf(mesh, [&] { twins.pipeline.step(twins.model.batch({.rows = 4})); }),
                testing::HasSubstr("remote process exited"));
  });
}

TEST(NativeTransport, TransfersTakeFewSmsAndCollectivesAsManyAsTheyLike) {
  launchNative(2, {.replicas = 2}, [](const Mesh &) {
    EXPECT_THAT(fake::ncclCtaLimits(), testing::ElementsAre(4, 0));
  });
  launchNative(2, {.maxTransferSms = 0},
               [](const Mesh &) { EXPECT_THAT(fake::ncclCtaLimits(), testing::ElementsAre(0)); });
}

} // namespace
} // namespace schedc::test

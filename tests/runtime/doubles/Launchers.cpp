#include "tests/runtime/doubles/Launchers.h"

#include "runtime/mesh/Membership.h"
#include "runtime/mesh/Threads.h"
#include "tests/runtime/doubles/FakeDevice.h"

#include <torch/csrc/distributed/c10d/HashStore.hpp>

namespace schedc::test {

std::vector<std::string> runOnDoubles(int ranks, const MeshOptions &options, const Doubles &doubles,
                                      const RankBody &body) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  std::vector<std::shared_ptr<fake::Fabric>> pipelines(options.replicas);
  std::ranges::generate(pipelines, [&] { return fake::makeFabric(ranks, doubles.groups); });
  std::vector<std::shared_ptr<fake::Fabric>> replicasOf(ranks);
  std::ranges::generate(replicasOf,
                        [&] { return fake::makeFabric(options.replicas, doubles.groups); });

  forEachPlace(ranks * options.replicas, [&](int place) {
    const fake::Gpu gpu(place, doubles.hasOneQueue);
    std::promise<void> bodyHasEnded;
    const std::shared_future<void> abortsMayEnd = bodyHasEnded.get_future();
    const auto [rank, replica] = seatsOf(place, ranks, options.replicas, store);
    const auto pipeline =
        fake::makeProcessGroup(pipelines[replica.self], rank.self, rank.store, abortsMayEnd);
    const auto replicas =
        fake::makeProcessGroup(replicasOf[rank.self], replica.self, replica.store, abortsMayEnd);
    MeshOptions own = options;
    own.device = fake::deviceType; // With no index.
    const Mesh mesh = Mesh::fromProcessGroups(pipeline, replicas, own);
    EXPECT_EQ(mesh.device(), gpu.device);
    body(mesh);
    bodyHasEnded.set_value();
  });
  return fake::takeViolations();
}

namespace {

template <bool IsEagerWithOneQueue>
void launchGroups(int ranks, const MeshOptions &options, const RankBody &body) {
  EXPECT_THAT(runOnDoubles(ranks, options, {{IsEagerWithOneQueue}, IsEagerWithOneQueue}, body),
              testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(LazyGroups, Conformance,
                         testing::Values(Launcher{"lazy", launchGroups<false>}));
INSTANTIATE_TEST_SUITE_P(EagerGroupsWithOneQueue, Conformance,
                         testing::Values(Launcher{"eager", launchGroups<true>}));

} // namespace
} // namespace schedc::test

// The conformance suite with a thread for each rank: on our own transport, and on Gloo's sockets.

#include "runtime/mesh/GlooGroup.h"
#include "runtime/mesh/Threads.h"
#include "tests/runtime/conformance/Conformance.h"

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace schedc::test {
namespace {

void launchThreads(int ranks, const MeshOptions &options, const RankBody &body) {
  runOnThreads(ranks, options, body);
}

void launchProcessGroups(int ranks, const MeshOptions &options, const RankBody &body) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  forEachPlace(ranks * options.replicas, [&](int place) {
    std::vector<c10::intrusive_ptr<c10d::ProcessGroup>> groups;
    for (const Seat &seat : seatsOf(place, ranks, options.replicas, store))
      groups.push_back(makeGlooGroup(seat, "127.0.0.1", std::chrono::minutes(5)));
    body(Mesh::fromProcessGroups(groups[0], groups[1], options));
  });
}

INSTANTIATE_TEST_SUITE_P(Threads, Conformance, testing::Values(Launcher{"threads", launchThreads}));
INSTANTIATE_TEST_SUITE_P(Gloo, Conformance, testing::Values(Launcher{"gloo", launchProcessGroups}));

} // namespace
} // namespace schedc::test

// The conformance suite with a process for each rank. The test starts this program again, once for
// each rank, with only itself selected.

#include "runtime/streams/Streams.h"
#include "tests/runtime/Launch.h"
#include "tests/runtime/conformance/Conformance.h"

#include <thread>

namespace schedc::test {
namespace {

void inProcesses(int count, const std::function<void()> &body) {
  if (std::getenv("SCHEDC_TEST_IS_RANK"))
    return body();
  const testing::TestInfo &test = *testing::UnitTest::GetInstance()->current_test_info();
  Words command = {programPath("runtime-tests"),
                   text("--gtest_filter={0}.{1}", test.test_suite_name(), test.name())};
  for (Process &rank : startRanks(count, [&](int) { return command; },
                                  {{"SCHEDC_TEST_IS_RANK", "1"},
                                   {"GTEST_TOTAL_SHARDS", "1"},
                                   {"GTEST_SHARD_INDEX", "0"}})) {
    const Outcome outcome = rank.wait();
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    EXPECT_THAT(outcome.out, testing::HasSubstr("[  PASSED  ] 1 test"));
  }
}

template <c10::DeviceType Type>
void launchProcesses(int ranks, const MeshOptions &options, const RankBody &body) {
  inProcesses(ranks * options.replicas, [&] {
    MeshOptions own = options;
    own.device = Type;
    // Under a long timeout, this waits until the slowest process has started.
    const Mesh everybody = Mesh::fromEnvironment({.device = Type});
    body(Mesh::fromEnvironment(own));
  });
}

TEST(Processes, MayJoinANewMeshWhileAnotherStillDropsTheLast) {
  inProcesses(2, [] {
    for (int round = 0; round < 3; ++round) {
      const Mesh mesh = Mesh::fromEnvironment({.timeout = std::chrono::minutes(1)});
      if (mesh.rank() == 0)
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
  });
}

std::string lacksGpu() {
  try {
    countDevices(c10::kCUDA);
    return "";
  } catch (const Error &error) {
    return error.what();
  }
}

INSTANTIATE_TEST_SUITE_P(Periodic, Conformance,
                         testing::Values(Launcher{"processes", launchProcesses<c10::kCPU>}));
INSTANTIATE_TEST_SUITE_P(Gpu, Conformance,
                         testing::Values(Launcher{"nccl", launchProcesses<c10::kCUDA>, lacksGpu,
                                                  int64_t{384} << 20}));

} // namespace
} // namespace schedc::test

// Starts ranks as threads, each with a fake GPU and fake NCCL process groups.
#pragma once

#include "tests/runtime/conformance/Conformance.h"
#include "tests/runtime/doubles/FakeProcessGroup.h"

namespace schedc::test {

struct Doubles {
  fake::GroupOptions groups = {};
  bool hasOneQueue = false;
};

/// Through `Mesh::fromProcessGroups`, as a trainer would. Returns the doubles' violations.
std::vector<std::string> runOnDoubles(int ranks, const MeshOptions &options, const Doubles &doubles,
                                      const RankBody &body);

} // namespace schedc::test

#include "planner/Collectives.h"

#include <algorithm>
#include <cmath>

namespace schedc::planner {

Group::Group(const Gpu &gpu, int size, int stride)
    : members(size), inNode(std::clamp(gpu.perNode / stride, 1, size)),
      node(gpu.nodeBandwidth * gpu.linkEfficiency),
      network(gpu.networkBandwidth * gpu.linkEfficiency),
      // A ring while the group is small, and a tree after that.
      latency(gpu.hopLatency * std::min(size - 1.0, 2 * std::log2(size))) {}

double Group::gather(double bytes) const {
  // A ring that leaves a node can use the network card of each of its members there.
  const double bandwidth = inNode == members ? node : std::min(node, inNode * network);
  return latency + bytes * (members - 1) / members / bandwidth;
}

double Group::allToAll(double bytes) const {
  return latency + bytes / members * std::max((inNode - 1) / node, (members - inNode) / network);
}

double exposedPart(double traffic, double compute) {
  // Even hidden traffic takes processors and memory bandwidth from the kernels beside it.
  constexpr double interference = 0.2;
  return std::max(interference * traffic, traffic - (1 - interference) * compute);
}

} // namespace schedc::planner

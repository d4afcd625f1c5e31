#include "planner/pricing/Collectives.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace schedc::planner {
namespace {

/// How many GPUs of each NVLink domain a job uses. It fills nodes of 4 or 8, but takes an equal
/// share of each rack of 72: 256 GPUs are four times 64.
int usedOfDomain(int domain, int gpus) {
  if (!std::has_single_bit(static_cast<unsigned>(domain)))
    for (int used = domain; used > domain / 2; --used)
      if (gpus % used == 0)
        return used;
  return domain;
}

/// The fewest members that some such group has in one domain.
int membersInDomain(const Training &training, int size, int stride) {
  if (training.gpus <= training.gpu.perNode)
    return size;
  const int used = usedOfDomain(training.gpu.perNode, training.gpus);
  return std::clamp(std::gcd(used, size * stride) / stride, 1, size);
}

/// The experts are spread over `places`. How many of those does a token reach on average?
double placesReached(double places, const Mlp &mlp) {
  // A router may keep each token to a few groups of neighbouring experts.
  if (mlp.groupsPerToken > 0)
    places = std::min(places, mlp.groupsPerToken * std::max(1.0, places / mlp.expertGroups));
  return places * (1 - std::pow(1 - 1 / places, mlp.expertsPerToken));
}

} // namespace

Group::Group(const Training &training, int size, int stride)
    : members(size), inNode(membersInDomain(training, size, stride)),
      node(training.gpu.nodeBandwidth * training.gpu.linkEfficiency),
      network(training.gpu.networkBandwidth * training.gpu.linkEfficiency),
      // A ring while the group is small, and a tree after that.
      latency(training.gpu.hopLatency * std::min(size - 1.0, 2 * std::log2(size))) {}

double Group::gather(double bytes) const {
  // A ring that leaves a node can use the network card of each of its members there.
  const double bandwidth = inNode == members ? node : std::min(node, inNode * network);
  return latency + bytes * (members - 1) / members / bandwidth;
}

double Group::allToAll(double bytes) const {
  return latency + bytes / members * std::max((inNode - 1) / node, (members - inNode) / network);
}

double Group::dispatchOnce(double bytes, const Mlp &mlp) const {
  const double overNetwork =
      placesReached(1.0 * members / inNode, mlp) * (members - inNode) / members;
  const double overNode = placesReached(members, mlp) * (inNode - 1) / inNode;
  return latency + bytes * std::max(overNode / node, overNetwork / network);
}

double exposedPart(double traffic, double compute) {
  // Even hidden traffic takes processors and memory bandwidth from the kernels beside it.
  constexpr double interference = 0.2;
  return std::max(interference * traffic, traffic - (1 - interference) * compute);
}

} // namespace schedc::planner

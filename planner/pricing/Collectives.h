// How long a group of GPUs takes to exchange data.
#pragma once

#include "planner/Training.h"

namespace schedc::planner {

/// `size` GPUs whose numbers lie `stride` apart. A job has many such groups, and all wait for the
/// one that lies worst across its NVLink domains.
class Group {
public:
  Group(const Training &training, int size, int stride);

  int size() const { return members; }
  /// Seconds for an all-gather or a reduce-scatter of `bytes` in all. An all-reduce is one of each.
  double gather(double bytes) const;
  /// Seconds for each member to deal `bytes` out among all.
  double allToAll(double bytes) const;
  /// Seconds for each member to send tokens of `bytes` in all to their experts in `mlp`: once to
  /// each NVLink domain that needs a token, and there once to each GPU.
  double dispatchOnce(double bytes, const Mlp &mlp) const;
  /// Bytes a second between neighbours, on the slowest link.
  double pairBandwidth() const { return inNode == members ? node : network; }

private:
  int members;
  int inNode;
  double node;
  double network;
  double latency;
};

/// The time that `traffic` adds when it runs beside `compute`.
double exposedPart(double traffic, double compute);

} // namespace schedc::planner

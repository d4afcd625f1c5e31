// Finds the kernels that the host launched at a given time.
#pragma once

#include "explainer/traces/Trace.h"

namespace schedc {

/// It refers to the trace.
class Launches {
public:
  explicit Launches(const Trace &trace);

  bool hasWork() const { return !work.empty(); }

  /// When the device ran what the host launched within `window`. Nothing if that was no work.
  std::optional<Interval> timeOf(Interval window) const;
  /// When the device has done what the host had launched by `hostTime`.
  double catchUpWith(double hostTime) const;

private:
  /// In the order of their launches.
  using Kernels = std::vector<const Kernel *>;

  Kernels work;
  Kernels transfers;
  Kernels collectives;
};

} // namespace schedc

#include "explainer/traces/Launches.h"

#include "compiler/Costs.h"

#include <map>

namespace schedc {
namespace {

llvm::ArrayRef<const Kernel *> launchedIn(llvm::ArrayRef<const Kernel *> kernels, Interval window) {
  const auto from = [&](double time) {
    return std::ranges::lower_bound(kernels, time, {}, &Kernel::launchedAt);
  };
  return {from(window.start), from(std::max(window.start, window.end))};
}

double startOfNext(llvm::ArrayRef<const Kernel *> kernels, double hostTime) {
  const llvm::ArrayRef<const Kernel *> later = launchedIn(kernels, {hostTime, Costs::unlimited});
  return later.empty() ? Costs::unlimited : later.front()->time.start;
}

} // namespace

Launches::Launches(const Trace &trace) {
  for (const Kernel &kernel : trace.kernels) {
    if (kernel.activity == SpanKind::Work)
      work.push_back(&kernel);
    else
      (kernel.activity == SpanKind::Transfer ? transfers : collectives).push_back(&kernel);
  }
  for (Kernels *kernels : {&work, &transfers, &collectives})
    std::ranges::stable_sort(*kernels, {}, &Kernel::launchedAt);
}

std::optional<Interval> Launches::timeOf(Interval window) const {
  // Only the stream that does most of the work counts, since copies for collectives run beside it
  // and outlast it.
  struct Stream {
    Interval time = {Costs::unlimited, -Costs::unlimited};
    double busy = 0;
  };
  std::map<int, Stream> streams;
  for (const Kernel *kernel : launchedIn(work, window)) {
    auto &[time, busy] = streams[kernel->stream];
    time = {std::min(time.start, kernel->time.start), std::max(time.end, kernel->time.end)};
    busy += kernel->time.length();
  }
  if (streams.empty())
    return std::nullopt;
  Interval time = std::ranges::max_element(streams, {}, [](const auto &entry) {
                    return entry.second.busy;
                  })->second.time;

  // A collective at its end belongs to it if all that follows had to wait, as under tensor
  // parallelism.
  const double goesOnAt =
      std::min(startOfNext(work, window.end), startOfNext(transfers, window.end));
  for (const Kernel *collective : launchedIn(collectives, window))
    if (collective->time.end <= goesOnAt + traceRounding)
      time.end = std::max(time.end, collective->time.end);
  return time;
}

double Launches::catchUpWith(double hostTime) const {
  const llvm::ArrayRef<const Kernel *> earlier = launchedIn(work, {-Costs::unlimited, hostTime});
  return earlier.empty() ? hostTime : std::max(hostTime, earlier.back()->time.end);
}

} // namespace schedc

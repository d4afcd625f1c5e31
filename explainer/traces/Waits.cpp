#include "explainer/traces/Waits.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Sorts `spans`, and cuts from each what an earlier one covers.
Waits withoutOverlaps(Waits spans) {
  std::ranges::sort(spans, {}, [](const Span &span) { return span.time.start; });
  double covered = -Costs::unlimited;
  for (Span &span : spans) {
    span.time.start = std::max(span.time.start, covered);
    covered = std::max(covered, span.time.end);
  }
  std::erase_if(spans, [](const Span &span) { return span.time.length() <= 0; });
  return spans;
}

/// A moment at which the host is seen to run: an operator or a label starts or ends, or a cell
/// ends.
struct Sign {
  double time;
  /// What follows is an operator's own computing.
  bool startsCompute = false;
};

std::vector<Sign> signsOfLife(const Trace &trace, llvm::ArrayRef<IssuedCell> cells) {
  std::vector<Sign> signs;
  signs.reserve(2 * (trace.operators.size() + trace.labels.size()) + cells.size());
  for (const Operator &call : trace.operators) {
    signs.push_back({call.time.start, call.kind == Operator::Kind::Compute});
    signs.push_back({call.time.end});
  }
  for (const Label &label : trace.labels) {
    signs.push_back({label.time.start});
    signs.push_back({label.time.end});
  }
  for (const IssuedCell &cell : cells)
    signs.push_back({cell.window.end});
  std::ranges::sort(signs, {}, &Sign::time);
  return signs;
}

/// Explains a `gap` in the device's compute, which a kernel that the host had launched at
/// `launchedAt` ends. `nccl` is in the order of its ends.
void addGap(const Trace &trace, Interval gap, double launchedAt, llvm::ArrayRef<Span> nccl,
            Waits &waits) {
  const auto endingAfter = [&](double time) {
    return std::ranges::upper_bound(nccl, time, {}, [](const Span &span) { return span.time.end; });
  };
  // A receive's kernel runs from its posting on, so only its end shows that it was waited for.
  double unexplained = gap.end;
  for (const Span &kernel : llvm::reverse(
           llvm::ArrayRef(endingAfter(gap.start), endingAfter(gap.end + traceRounding)))) {
    const bool wasAwaited =
        launchedAt <= kernel.time.end || isWithinAny(trace.blockingCalls, kernel.time.end);
    const Interval part = {std::max(gap.start, kernel.time.start),
                           std::min(unexplained, kernel.time.end)};
    if (!wasAwaited || part.length() <= 0)
      continue;
    if (launchedAt > part.end)
      waits.push_back({{part.end, unexplained}, SpanKind::Host});
    waits.push_back({part, kernel.activity});
    unexplained = part.start;
  }
  if (launchedAt > gap.start)
    waits.push_back({{gap.start, unexplained}, SpanKind::Host});
}

} // namespace

Waits waitsOnHost(const Trace &trace, llvm::ArrayRef<IssuedCell> cells) {
  Waits waits;
  for (const Interval time : trace.optimizerSteps)
    waits.push_back({time, SpanKind::Work});
  for (const Interval time : trace.inputWaits)
    waits.push_back({time, SpanKind::Transfer});
  // The host has waited for Gloo since it last showed a sign of life, unless it was computing.
  const std::vector<Sign> signs = signsOfLife(trace, cells);
  for (const auto &[time, activity] : trace.glooWork) {
    const auto after = std::ranges::lower_bound(signs, time.end, {}, &Sign::time);
    if (after != signs.begin() && !std::prev(after)->startsCompute)
      waits.push_back({{std::max(time.start, std::prev(after)->time), time.end}, activity});
  }
  return withoutOverlaps(std::move(waits));
}

Waits waitsOnDevice(const Trace &trace) {
  std::vector<Span> nccl;
  for (const Kernel &kernel : trace.kernels)
    if (kernel.activity != SpanKind::Work)
      nccl.push_back({kernel.time, kernel.activity});
  std::ranges::sort(nccl, {}, [](const Span &span) { return span.time.end; });

  Waits waits;
  double busyUntil = std::min(0.0, trace.kernels.front().time.start);
  for (const Kernel &kernel : trace.kernels) {
    if (kernel.activity != SpanKind::Work)
      continue;
    if (kernel.time.start > busyUntil)
      addGap(trace, {busyUntil, kernel.time.start}, kernel.launchedAt, nccl, waits);
    waits.push_back({kernel.time, SpanKind::Work});
    busyUntil = std::max(busyUntil, kernel.time.end);
  }
  addGap(trace, {busyUntil, Costs::unlimited}, -Costs::unlimited, nccl, waits);
  return withoutOverlaps(std::move(waits));
}

llvm::ArrayRef<Span> waitsIn(const Waits &waits, Interval window) {
  if (window.length() <= 0)
    return {};
  const llvm::ArrayRef<Span> all = waits;
  return {
      llvm::partition_point(all, [&](const Span &span) { return span.time.end <= window.start; }),
      llvm::partition_point(all, [&](const Span &span) { return span.time.start < window.end; })};
}

Delays delaysIn(const Waits &waits, Interval window) {
  // In the order of `SpanKind`.
  constexpr std::array parts = {&Delays::work, &Delays::transfers, &Delays::collectives,
                                &Delays::host};
  Delays delays;
  for (const auto &[time, activity] : waitsIn(waits, window))
    delays.*parts[static_cast<size_t>(activity)] +=
        std::min(time.end, window.end) - std::max(time.start, window.start);
  return delays;
}

Delays delaysBetween(const Waits &waits, Interval window) {
  Delays delays = delaysIn(waits, window);
  delays.host += std::max(0.0, window.length() - delays.total());
  return delays;
}

} // namespace schedc

#include "runtime/Calibration.h"

#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "compiler/timing/Replay.h"

#include "llvm/ADT/STLExtras.h"

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace schedc {
namespace {

/// Memory stays in the units that it was proved in.
Costs withTimesOf(const Costs &measured, Costs costs) {
  for (auto &&[stage, times] : llvm::zip_equal(costs.stages, measured.stages)) {
    stage.forward = times.forward;
    stage.backward = times.backward;
    stage.backwardInput = times.backwardInput;
    stage.backwardWeight = times.backwardWeight;
    stage.recompute = times.recompute;
  }
  costs.latency = measured.latency;
  costs.overlap = measured.overlap;
  return costs;
}

/// Coupled processes make their pipelines in the same order, as they do their process groups. So
/// a count tells one of them from an earlier pipeline with the same programs.
std::string nextKeyFor(uint64_t fingerprint) {
  static std::mutex mutex;
  static std::map<uint64_t, int> counts;
  const std::scoped_lock lock(mutex);
  return text("schedc/costs/{0:x-16}/{1}", fingerprint, counts[fingerprint]++);
}

double endOf(const Program &program, const Costs &costs) {
  double end = 0;
  for (const std::vector<Interval> &rank : replay(program, costs))
    for (const Interval &interval : rank)
      end = std::max(end, interval.end);
  return end;
}

} // namespace

void Calibration::addStep(const ProgramPointer &program,
                          const std::vector<Measurement> &measurements) {
  if (wantsStep())
    recorder.addStep(program, measurements);
  ++steps;
}

std::optional<Costs> Calibration::agreeOnCosts(const Costs &assumed, uint64_t fingerprint) {
  std::string agreed;
  const std::optional<Costs> measured = recorder.collectCosts({}, /*knowsMemory=*/false);
  mesh.guard([&] {
    if (measured)
      agreed = firstInJob(textOf(withTimesOf(*measured, assumed)), fingerprint);
    agreed = mesh.takeFromFirst(std::move(agreed), "agreeing on measured costs");
  });
  if (agreed.empty())
    return std::nullopt;
  return orThrow(readCosts(orThrow(decodeText("measured costs", agreed)),
                           static_cast<int>(assumed.stages.size())));
}

/// The first pipeline to offer its costs wins, so none waits for another.
std::string Calibration::firstInJob(const std::string &costs, uint64_t fingerprint) {
  if (!mesh.jobStore)
    return costs;
  mesh.activity = Activity::with(mesh.pipeline, none, "agreeing on measured costs");
  return mesh.alarm.await(
      Worker().post([store = mesh.jobStore, key = nextKeyFor(fingerprint), costs] {
        try {
          return store->compareSet(key, std::string(), costs);
        } catch (const std::exception &) {
          return std::string(); // The process that served it has ended, so it was not coupled.
        }
      }));
}

bool isWorthChanging(const Program &current, const Program &candidate, const Costs &costs) {
  constexpr double leastGain = 0.002;
  return endOf(candidate, costs) < (1 - leastGain) * endOf(current, costs);
}

} // namespace schedc

#include "tools/bench/estimate/Fit.h"

#include "planner/search/Catalogue.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace schedc::bench {
namespace {

using namespace planner;
using Gpus = std::vector<llvm::StringRef>;

bool bearsOn(const Constant &constant, const PublishedRun &run) {
  return llvm::is_contained(constant.gpus, run.training.gpu.name);
}

Forecaster forecasterOf(const PublishedRun &run) {
  const Plan &plan = run.plan;
  const Shape &shape = plan.source->shape();
  return Catalogue(plan.chunks())
      .forecasterOf({plan.scheduleName, plan.chunks()}, shape.ranks, shape.microbatches)
      .value_or(Forecaster(plan.source));
}

/// In standard deviations, of which a range has about three on each side.
double misfit(const Trial &trial, const Calibration &calibration) {
  return 3 * std::log1p(trial.error(calibration)) /
         std::log(uncertaintyOf(trial.run.training.model));
}

/// The trials' misfits as linear functions of the constants, near one calibration.
struct Linearised {
  std::vector<double> misfits;
  /// For each constant, and for each trial.
  std::vector<std::vector<double>> slopes;
};

Linearised linearise(llvm::ArrayRef<const Trial *> trials, const Calibration &around) {
  Linearised model;
  for (const Trial *trial : trials)
    model.misfits.push_back(misfit(*trial, around));
  for (const auto [index, constant] : llvm::enumerate(fittedConstants())) {
    const double step = (constant.most - constant.least) / 100;
    Calibration moved = around;
    moved[index] += step;
    std::vector<double> &slopes = model.slopes.emplace_back();
    for (const auto &[trial, before] : llvm::zip(trials, model.misfits))
      slopes.push_back(bearsOn(constant, trial->run) ? (misfit(*trial, moved) - before) / step : 0);
  }
  return model;
}

/// Moves one constant at a time to where it suits `model` best, until all have settled. None moves
/// by more than `reach` of its range, since `model` holds only nearby.
Calibration descend(Linearised model, const Calibration &start, double reach) {
  constexpr int sweeps = 500;
  Calibration values = start;
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    for (auto &&[constant, value, from, slopes] :
         llvm::zip(fittedConstants(), values, start, model.slopes)) {
      // A constant that is a third of its range away from its guess counts as one more misfit of 1.
      const double range = constant.most - constant.least;
      double curvature = std::pow(3 / range, 2);
      double gradient = curvature * (value - constant.guess);
      for (const auto &[slope, error] : llvm::zip(slopes, model.misfits)) {
        // Small misfits count as squares and large ones as they are, so that no run rules the fit.
        const double weight = 1 / std::hypot(0.5, error);
        gradient += weight * slope * error;
        curvature += weight * slope * slope;
      }
      const double next =
          std::clamp(value - gradient / curvature, std::max(constant.least, from - reach * range),
                     std::min(constant.most, from + reach * range));
      for (auto &&[slope, error] : llvm::zip(slopes, model.misfits))
        error += slope * (next - value);
      value = next;
    }
  }
  return values;
}

} // namespace

double Constant::builtInValue() const { return orAbandon(loadGpu(gpus.front())).*field / unit; }

llvm::ArrayRef<Constant> fittedConstants() {
  static const Gpus ampere = {"a100-80gb"};
  static const Gpus hopper = {"h100-80gb", "h200-141gb"};
  static const Gpus blackwell = {"b200-180gb", "gb200-186gb"};
  static const Gpus ultra = {"b300-270gb", "gb300-279gb"};
  static const Gpus allBlackwell = {"b200-180gb", "gb200-186gb", "b300-270gb", "gb300-279gb"};
  static const Gpus inNodes = {"h100-80gb", "h200-141gb", "b200-180gb", "b300-270gb"};
  static const Gpus inRacks = {"gb200-186gb", "gb300-279gb"};
  static const std::vector<Constant> constants = {
      {"matmul_efficiency", &Gpu::matmulEfficiency, ampere, 0.4, 0.7, 0.95},
      {"memory_efficiency", &Gpu::memoryEfficiency, ampere, 0.4, 0.8, 0.95},
      {"overlap", &Gpu::overlap, ampere, 0, 0.2, 0.9},
      {"matmul_efficiency", &Gpu::matmulEfficiency, hopper, 0.4, 0.7, 0.95},
      {"fp8_efficiency", &Gpu::fp8Efficiency, hopper, 0.4, 0.7, 0.95},
      {"memory_efficiency", &Gpu::memoryEfficiency, allBlackwell, 0.4, 0.8, 0.95},
      {"fp8_efficiency", &Gpu::fp8Efficiency, blackwell, 0.4, 0.7, 0.95},
      {"mxfp8_efficiency", &Gpu::mxfp8Efficiency, blackwell, 0.4, 0.7, 0.95},
      {"fp8_efficiency", &Gpu::fp8Efficiency, ultra, 0.4, 0.7, 0.95},
      {"mxfp8_efficiency", &Gpu::mxfp8Efficiency, ultra, 0.4, 0.7, 0.95},
      {"fp4_efficiency", &Gpu::fp4Efficiency, allBlackwell, 0.4, 0.7, 0.95},
      {"launch_microseconds", &Gpu::launchLatency, inNodes, 5, 40, 100, 1e-6},
      {"launch_microseconds", &Gpu::launchLatency, inRacks, 5, 40, 100, 1e-6},
  };
  return constants;
}

Trial::Trial(const PublishedRun &run) : run(run), forecaster(forecasterOf(run)) {}

double Trial::error(const Calibration &calibration) const {
  Training training = run.training;
  for (const auto &[constant, value] : llvm::zip(fittedConstants(), calibration))
    if (bearsOn(constant, run))
      training.gpu.*constant.field = value * constant.unit;
  const Forecast forecast = forecaster(workloadOf(training, run.plan.layout), run.plan.split);
  return forecast.seconds / run.seconds - 1;
}

Calibration fit(llvm::ArrayRef<const Trial *> trials) {
  constexpr int rounds = 8;
  Calibration values;
  for (const Constant &constant : fittedConstants())
    values.push_back(constant.guess);
  // The steps shrink, since a step time is a maximum of many sums, and so has kinks.
  for (int round = 0; round < rounds; ++round)
    values = descend(linearise(trials, values), values, 0.25 * std::pow(0.7, round));
  return values;
}

} // namespace schedc::bench

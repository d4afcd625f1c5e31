// What a schedule holds and how long it waits, whatever its stages cost. With this a search can
// rule out most plans without simulating them.
#pragma once

#include "compiler/proof/VerifySchedule.h"
#include "planner/pricing/Load.h"

#include <array>

namespace schedc::planner {

class Footprint {
public:
  /// Requires a training schedule that evicts nothing.
  explicit Footprint(const SoundSchedule &schedule);
  /// The same schedule with more microbatches. Requires that this one is past its warm-up.
  Footprint stretchedTo(int microbatches) const;

  /// The least that each rank needs with these stages, without its message buffers.
  std::vector<double> peaks(llvm::ArrayRef<Load> stages) const;
  /// The mean of those, if each rank has `rank` in equal stages.
  double meanPeak(const Load &rank) const;

  Shape shape;
  /// How many microbatches a rank could run in the time that it waits, if F, I and W are equal.
  double idle = 0;

private:
  /// Microbatches that wait for their backward, and for their W.
  struct InFlight {
    double activations = 0;
    double retained = 0;

    double bytesOf(const Load &load) const {
      return activations * load.activation + retained * load.retained;
    }
  };
  /// What the stages hold when their ranks are fullest.
  struct Peak {
    std::vector<InFlight> stages;
    InFlight mean = {};

    void findMean();
  };

  static Peak peakOf(const Schedule &schedule, const Load &sizes);
  /// The share of a rank's weights that FSDP has gathered at one time.
  double gatheredShare() const;

  /// Where an activation is the larger, and where what waits for a W is.
  std::array<Peak, 2> candidates;
};

} // namespace schedc::planner

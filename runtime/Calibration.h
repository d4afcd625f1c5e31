// Finds real times for a schedule that came without costs, by measuring its first steps.
#pragma once

#include "runtime/Recorder.h"

namespace schedc {

class Calibration {
public:
  explicit Calibration(Mesh::Impl &mesh) : mesh(mesh), recorder(mesh) {}

  /// Whether the next training step must be measured.
  bool wantsStep() const { return steps >= warmUpSteps; }
  /// Call it after each training step. `measurements` is empty unless the step was measured.
  void addStep(const ProgramPointer &program, const std::vector<Measurement> &measurements);
  bool isComplete() const { return steps == warmUpSteps + measuredSteps; }

  /// All ranks call it, and get the same costs: `assumed`, with the measured times in their place.
  /// So do all pipelines of the job that began with the programs of this `fingerprint`. They may
  /// be coupled by collectives, and two orders of the transfers can then wait for each other.
  /// Returns nothing if the job's store has gone.
  std::optional<Costs> agreeOnCosts(const Costs &assumed, uint64_t fingerprint);

private:
  /// The first step allocates, compiles and announces shapes, so its times say little.
  static constexpr int warmUpSteps = 1;
  static constexpr int measuredSteps = 2;

  std::string firstInJob(const std::string &costs, uint64_t fingerprint);

  Mesh::Impl &mesh;
  Recorder recorder;
  int steps = 0;
};

/// Whether `candidate` is faster than `current` under `costs`, by more than measurements scatter.
bool isWorthChanging(const Program &current, const Program &candidate, const Costs &costs);

} // namespace schedc

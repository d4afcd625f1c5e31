// Keeps a rank's measured steps, and brings all ranks' together.
#pragma once

#include "runtime/Profile.h"
#include "runtime/Programs.h"

namespace schedc {

class Recorder {
public:
  explicit Recorder(Mesh::Impl &mesh) : mesh(mesh) {}

  /// Only the latest steps of one program are kept.
  void addStep(const ProgramPointer &program, std::vector<Measurement> measurements);
  /// How many steps of `program` it has been given since any other's.
  int64_t stepsOf(const ProgramPointer &program) const { return program == measured ? count : 0; }

  // All ranks call the rest, outside `Mesh::Impl::guard`: a file that cannot be written is no
  // reason to end the training. Only rank 0 of replica 0 gets a result, or writes.

  std::optional<Costs> collectCosts(const std::map<int, Stage> &stages, bool knowsMemory);
  void writeTrace(const std::string &path);

private:
  std::vector<MeasuredStep> collectSteps();
  template <typename T> std::vector<std::vector<T>> collect(const std::vector<T> &own);

  Mesh::Impl &mesh;
  ProgramPointer measured;
  std::deque<std::vector<Measurement>> steps;
  int64_t count = 0;
};

} // namespace schedc

// Keeps a rank's measured steps, and brings all ranks' together to write them.
#pragma once

#include "runtime/Profile.h"

namespace schedc {

class Recorder {
public:
  explicit Recorder(Mesh::Impl &mesh) : mesh(mesh) {}

  /// Room for a step of `program`. Only the latest steps of one program are kept.
  Measurement *beginStep(const Program &program);

  /// All ranks call these, outside `Mesh::Impl::guard`: a file that cannot be written is no reason
  /// to end the training.
  void writeProfile(const std::string &path, const std::map<int, Stage> &stages, bool knowsMemory);
  void writeTrace(const std::string &path);

private:
  /// Returns nothing except on the rank that writes.
  std::vector<MeasuredStep> collectSteps();
  template <typename T> std::vector<std::vector<T>> collect(const std::vector<T> &own);

  Mesh::Impl &mesh;
  const Program *measured = nullptr;
  std::deque<std::vector<Measurement>> steps;
};

} // namespace schedc

#pragma once

#include "schedc/Error.h"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace schedc {

/// The command's SHAPE and `--costs`. A CSV or a program brings its own shape.
struct ScheduleOptions {
  std::optional<int64_t> ranks = {};
  std::optional<int64_t> microbatches = {};
  std::optional<int64_t> chunks = {};
  std::map<std::string, int64_t> params = {};
  /// A costs file. It decides the order of the transfers, never whether they are safe. Without
  /// one, a Pipeline measures its first steps and then orders them again.
  std::string costs = {};
  /// Refuses a schedule that needs more than this on some rank, under those costs.
  std::optional<double> memoryLimit = {};
};

/// A schedule that has been proved sound. Cheap to copy, and safe to share between threads.
class CompiledSchedule {
public:
  /// `source` is a library name, a `.sched` file, a PyTorch CSV or a program.
  /// Throws the compiler's diagnostic as an Error.
  explicit CompiledSchedule(const std::string &source, const ScheduleOptions &options = {});

  int ranks() const;
  int stages() const;
  int microbatches() const;
  /// So many consecutive microbatches are the pieces of one sequence.
  int slices() const;
  /// Of a stage with copies, the rank that takes microbatch 0.
  int rankOf(int stage) const;
  /// The ranks of all its copies, in rising order.
  std::vector<int> ranksOf(int stage) const;
  /// The stages with an edge to `stage`, in rising order. One with none takes data.
  std::vector<int> stagesBefore(int stage) const;
  /// It has no edge out.
  bool hasLoss(int stage) const;
  /// In rising order.
  std::vector<int> stagesOf(int rank) const;
  /// It has no backward, so it can only `evaluate`.
  bool isInference() const;

  struct Impl;
  explicit CompiledSchedule(std::shared_ptr<const Impl> impl) : state(std::move(impl)) {}
  const Impl &impl() const { return *state; }

private:
  std::shared_ptr<const Impl> state;
};

} // namespace schedc

// A schedule as it was written: a row of cells for each rank. Nothing here is proved yet.
#pragma once

#include "compiler/Prefetch.h"
#include "compiler/Shape.h"

#include "llvm/ADT/ArrayRef.h"

namespace schedc {

/// An action in a row, with the place where it was written.
struct Step {
  Action action;
  uint32_t offset = 0;
  /// An index into `Provenance::phases`.
  uint16_t phase = 0;
  /// This step and the next are one overlapped cell.
  bool joinsNext = false;
};

/// One step, or two that overlap.
using Cell = llvm::ArrayRef<Step>;

/// Whether `message` is for a step of `cell`.
inline bool takes(Cell cell, Message message) {
  return std::ranges::any_of(cell, [&](const Step &step) {
    return step.action.microbatch == message.consumer.microbatch &&
           step.action.stage == message.consumer.stage &&
           roleOf(step.action.pass) == roleOf(message.consumer.pass);
  });
}

/// How a runtime takes an overlapped cell.
enum class Cells : uint8_t {
  Whole,
  /// Its halves become cells, with the first one's sends between them.
  Split,
};

/// "0F7", or "0F7|3B2".
std::string nameOf(Cell cell);

/// Leads from a step back to its source.
struct Provenance {
  /// Null for a schedule that was built in memory.
  SourcePtr file;
  bool isTable = false;
  /// Phase 0 is "no phase".
  std::vector<std::string> phases = {""};

  /// The index of the phase called `name`, added if it is new. Abandons past the limit.
  uint16_t internPhase(llvm::StringRef name, const Location &where);

  Location locate(const Step &step) const { return {file, step.offset}; }
  /// "0B1 (line 7, phase steady)" or "0B1 (line 1, cell 3)", for the step called `name`.
  std::string describe(const Step &step, llvm::StringRef name) const;
  std::string describe(const Step &step) const { return describe(step, step.action.str()); }
};

struct Schedule {
  Shape shape;
  /// All rows, end to end. A cell is known by the index of its first step.
  std::vector<Step> steps;
  /// Rank r's row is `steps[rowStarts[r], rowStarts[r + 1])`.
  std::vector<int> rowStarts = {0};
  Provenance provenance;

  /// Makes the steps added since the last call the next rank's row.
  void endRow() { rowStarts.push_back(static_cast<int>(steps.size())); }

  int rowBegin(int rank) const { return rowStarts[rank]; }
  int rowEnd(int rank) const { return rowStarts[rank + 1]; }
  llvm::ArrayRef<Step> row(int rank) const {
    return llvm::ArrayRef(steps).slice(rowBegin(rank), rowEnd(rank) - rowBegin(rank));
  }

  Cell cell(int first) const {
    prefetchAfter(&steps[first]);
    return {&steps[first], steps[first].joinsNext ? 2U : 1U};
  }
  int nextCell(int first) const { return first + (steps[first].joinsNext ? 2 : 1); }
  int cellHolding(int step) const {
    return step > 0 && steps[step - 1].joinsNext ? step - 1 : step;
  }

  /// A diagnostic that points at `step` of `rank`.
  Diagnostic blame(Code code, int rank, const Step &step, std::string message) const {
    return {code, std::move(message), provenance.locate(step), rank, step.action.str()};
  }
};

/// What `schedule` uses that version 1 of the formats cannot hold, as in "copies of a stage". Empty
/// if there is nothing.
std::string featuresOfVersion2(const Schedule &schedule);

/// The same order with the forwards alone, for evaluation. It is sound if `schedule` is.
Schedule forwardsOf(const Schedule &schedule);

} // namespace schedc

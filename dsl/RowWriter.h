// Turns the cells that a `rank` block runs into the rows of a schedule.
#pragma once

#include "dsl/Calculator.h"
#include "dsl/NextMicrobatch.h"

namespace schedc::dsl {

/// Its methods abandon on a cell that cannot be written.
class RowWriter {
public:
  /// `padded` is the shape that the block sees, whose surplus microbatches are dropped. `chunks`
  /// has each rank's stages, in the order that the block numbers them.
  RowWriter(Schedule &schedule, Shape padded, std::vector<std::vector<int>> chunks);

  void beginRow(int rowRank);
  void add(const CellStatement &cell, uint32_t offset, uint16_t phase, Calculator &calculate);
  void endRow();

private:
  [[noreturn]] void fail(uint32_t offset, std::string message) const;
  [[noreturn]] void failSurplus(Step step) const;
  int indexWithin(const Expr *expr, int64_t count, const char *what, const ActionExpr &written,
                  Calculator &calculate) const;
  Action resolve(const ActionExpr &written, Calculator &calculate);
  llvm::MutableArrayRef<Step> row();
  /// For each step of the row as written, the index at which it runs.
  std::vector<int> runningOrder();
  void dropPadding();

  Schedule &schedule;
  const Shape padded;
  const std::vector<std::vector<int>> chunks;
  NextMicrobatch next;
  /// Those that padding drops count too, since they take as long.
  int64_t actions = 0;

  // Of the row in progress.
  int rank = 0;
  std::optional<bool> isTimed;
  bool hasLookAheads = false;
  /// Each timed step's time and index, so that ties sort as written.
  std::vector<std::pair<int64_t, int>> times;
};

} // namespace schedc::dsl

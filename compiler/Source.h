// A verified input of any kind.
#pragma once

#include "compiler/Program.h"
#include "compiler/proof/VerifySchedule.h"

namespace schedc {

/// What to do with a CSV whose cells are sound, but whose sends and receives are not.
enum class BadTransfers : uint8_t { Refuse, Discard };

class Source {
public:
  explicit Source(SoundSchedule schedule) : cells(std::move(schedule)) {}

  static llvm::Expected<Source> readProgramFile(const SourcePtr &file);
  /// Adds warnings even when it refuses the file.
  static llvm::Expected<Source> readTable(const SourcePtr &file, Warnings &warnings,
                                          BadTransfers badTransfers);

  const SoundSchedule &schedule() const { return cells; }
  const Shape &shape() const { return cells->shape; }
  /// The source's own proved instructions, if it spells out its transfers; else null.
  const Program *written() const { return writtenOut ? &*writtenOut : nullptr; }
  /// The collectives that it spells out, with or without transfers.
  const CollectivePlan &writtenCollectives() const { return collectives; }
  /// Then `written` has its slots and events too.
  bool isProgramFile() const { return hasBuffers; }

private:
  SoundSchedule cells;
  std::optional<Program> writtenOut;
  CollectivePlan collectives;
  bool hasBuffers = false;
};

} // namespace schedc

// What a schedule costs in time and memory.
#pragma once

#include "compiler/Source.h"
#include "compiler/lowering/InsertTransfers.h"
#include "compiler/proof/Memory.h"

namespace schedc {

/// Instructions with their times, simulated or measured. Every view draws one of these.
using Timeline = TimedProgram;

struct RankFigures {
  double busy = 0;
  /// From its first cell's start to the end of its last cell or its last reduce.
  Interval active = {Costs::unlimited, 0};
  double peakMemory = 0;
  double peakHostMemory = 0;

  double idleWithin(double makespan) const { return std::max(0.0, makespan - busy); }
};

struct Figures {
  std::vector<RankFigures> ranks;
  /// Tensors that cross from one rank to another.
  int64_t messages = 0;

  double makespan() const;
  double span() const;
  double bubble() const;
  double peakMemory() const;
  double peakHostMemory() const;
};

/// Counts buffers if messages have a size, and gathered weights if those have. The model refers to
/// both arguments.
llvm::Expected<MemoryModel> memoryModelOf(const Source &source, const Costs &costs);

/// Transfers that take no time hold nothing up. Those that do queue on the communication
/// streams: in the source's order if it writes them out, else as they become ready.
llvm::Expected<Timeline> timelineOf(const Source &source, const Costs &costs);

/// The figures of `timelineOf`, without the memory that a whole timeline needs.
llvm::Expected<Figures> simulate(const Source &source, const Costs &costs);

/// All but the memory, which a timeline does not know.
Figures figuresOf(const Timeline &timeline);

} // namespace schedc

// From a verified source to a proved program.
#pragma once

#include "compiler/Source.h"
#include "compiler/lowering/InsertTransfers.h"
#include "compiler/lowering/PlanCollectives.h"
#include "compiler/proof/ProveProgram.h"

namespace schedc {

/// The collectives that `costs` give a time or a size.
inline Collectives collectivesCostedIn(const Costs &costs) {
  return {.reduce = costs.hasReduces(), .shard = costs.hasGathers()};
}

/// Every instruction in its place, with no events yet, and no slots but a program file's.
/// Transfers that the source writes out keep their order; else `costs` decide it.
TimedProgram orderInstructions(const Source &source, const Costs &costs, Collectives collectives);

/// The program is safe under any costs. Under `costs` it is as fast as the source, and within
/// `memoryLimit`. A program file stays as it is. If other `collectives` are asked for than it has,
/// it still keeps its transfers and its slots. If none are named, it keeps its own, and gets
/// those that `costs` put a price on.
llvm::Expected<ProvedProgram> lower(const Source &source, const Costs &costs,
                                    std::optional<Collectives> collectives = {},
                                    double memoryLimit = Costs::unlimited);

struct RuntimeLowering {
  Collectives collectives = {};
  double memoryLimit = Costs::unlimited;
  int gatheredStages = defaultGatheredStages;
  /// Whether a receive that waits takes anything from the compute, as its kernel does on a GPU. If
  /// not, it is posted before the cell that ends as its transfer starts, and not after.
  bool receivesSpin = true;
  /// Whole if some stage can really overlap a forward with a backward.
  Cells cells = Cells::Split;
};

/// The same for the runtime. Where that runs the halves of an overlapped cell in turn, each becomes
/// a cell of its own, so that the first half's output can leave before the second starts.
llvm::Expected<ProvedProgram> lowerForRuntime(const Source &source, const Costs &costs,
                                              const RuntimeLowering &how);

} // namespace schedc

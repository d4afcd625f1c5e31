#include "compiler/proof/ProveProgram.h"

#include "compiler/proof/CheckCollectives.h"
#include "compiler/proof/ProveBuffers.h"
#include "compiler/proof/ProveTransfers.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

namespace schedc {
namespace {

bool hasCellsOf(const Program &program, const Schedule &schedule) {
  const auto isCompute = [](const Instruction &instruction) {
    return instruction.op == Op::Compute;
  };
  const auto isSame = [](const Instruction &instruction, const Step &step) {
    return instruction.action() == step.action && instruction.step.joinsNext == step.joinsNext;
  };
  return program.shape == schedule.shape &&
         llvm::all_of(llvm::seq(0, program.shape.ranks), [&](int rank) {
           const auto own = llvm::make_filter_range(program.ranks[rank].instructions, isCompute);
           const llvm::ArrayRef<Step> row = schedule.row(rank);
           return std::equal(own.begin(), own.end(), row.begin(), row.end(), isSame);
         });
}

llvm::Error proveCommunication(const Program &program) {
  if (llvm::Error error = checkOwnership(program))
    return error;

  // This shows that the lists finish when each rank runs its own one instruction at a time. Two
  // streams only relax that, because every wait points to something earlier in the list.
  if (llvm::Error error = proveTransfers(program))
    return error;

  std::vector<Diagnostic> faults = checkCollectives(program, collectivesOf(program));
  if (!faults.empty()) {
    faults.front().code = Code::Malformed;
    return refuse(std::move(faults.front()));
  }
  return llvm::Error::success();
}

} // namespace

llvm::Expected<SoundSchedule> proveOrder(const Program &program) {
  llvm::Expected<SoundSchedule> cells = verifySchedule(program.schedule());
  if (!cells)
    return cells.takeError();
  if (llvm::Error error = proveCommunication(program))
    return error;
  return cells;
}

llvm::Error proveOrder(const Program &program, const SoundSchedule &source) {
  return hasCellsOf(program, *source) ? proveCommunication(program)
                                      : proveOrder(program).takeError();
}

llvm::Expected<ProvedProgram> proveProgram(Program program, std::optional<MemoryLimit> limit) {
  llvm::Expected<SoundSchedule> cells = proveOrder(program);
  if (!cells)
    return cells.takeError();
  if (llvm::Error error = proveBuffers(program))
    return error;
  ProvedProgram proved(std::move(program), std::move(*cells));
  if (limit && limit->most != Costs::unlimited)
    if (llvm::Error error = proved.memoryUnder(limit->costs).checkWithin(limit->most))
      return error;
  return proved;
}

} // namespace schedc

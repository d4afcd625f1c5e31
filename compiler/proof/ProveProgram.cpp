#include "compiler/proof/ProveProgram.h"

#include "compiler/proof/CheckCollectives.h"
#include "compiler/proof/ProveBuffers.h"
#include "compiler/proof/ProveTransfers.h"

namespace schedc {

llvm::Expected<SoundSchedule> proveOrder(const Program &program) {
  llvm::Expected<SoundSchedule> cells = verifySchedule(program.schedule());
  if (!cells)
    return cells.takeError();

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
  return cells;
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

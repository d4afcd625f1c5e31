#include "runtime/Programs.h"

#include "runtime/CompiledScheduleImpl.h"
#include "runtime/Errors.h"

namespace schedc {

Programs::Programs(const CompiledSchedule &schedule, const Costs &costs, RuntimeLowering how) {
  const Source &source = schedule.impl().source;
  if (!schedule.isInference())
    training = std::make_shared<ProvedProgram>(orThrow(lowerForRuntime(source, costs, how)));

  how.collectives.reduce = false;
  llvm::Expected<ProvedProgram> forwards = lowerForRuntime(
      training ? Source(orThrow(verifySchedule(forwardsOf(*source.schedule())))) : source, costs,
      how);
  // With no backwards to hold them back, forwards may fill more slots. Only a trainer that
  // evaluates needs to hear of it.
  if (training && !forwards)
    inferenceFault = diagnosticOf(forwards.takeError());
  else
    inference = std::make_shared<ProvedProgram>(orThrow(std::move(forwards)));
  hash = fingerprintOf(main()) ^ (training && inference ? fingerprintOf(**inference) : 0);
}

const ProgramPointer &Programs::select(bool trains) const {
  if (trains && !training)
    throwUsage("this schedule has no backward, so it can only evaluate");
  if (!trains && !inference)
    throwAsError(refuse(*inferenceFault));
  return trains ? training : inference;
}

} // namespace schedc

#include "runtime/tuning/Decision.h"

#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "runtime/Profile.h"
#include "runtime/control/Notices.h"

namespace schedc {
namespace {

/// A refusal's message follows it. So do a schedule's steps, row after row, and then its costs.
struct DecisionHeader {
  std::optional<Code> refusal = {};
  uint64_t fingerprint = 0;
  size_t steps = 0;
};

template <typename T> std::vector<T> takeValues(llvm::StringRef &notice, size_t count) {
  const llvm::StringRef taken = notice.take_front(count * sizeof(T));
  notice = notice.drop_front(taken.size());
  return valuesIn<T>(taken.str());
}

} // namespace

std::string noticeOfDecision(const StepProgram &step) {
  const Schedule &schedule = *step.source.schedule();
  const DecisionHeader header{.fingerprint = fingerprintOf(*step.program),
                              .steps = schedule.steps.size()};
  return noticeOf(std::vector{header}) + noticeOf(schedule.steps) + noticeOf(schedule.rowStarts) +
         textOf(step.costs);
}

std::string noticeOfRefusal(const Diagnostic &refusal) {
  return noticeOf(std::vector{DecisionHeader{.refusal = refusal.code}}) + refusal.fullMessage();
}

llvm::Expected<StepProgram> readDecision(llvm::StringRef notice, const Shape &shape,
                                         const RuntimeLowering &how) {
  const DecisionHeader header = takeValues<DecisionHeader>(notice, 1).front();
  if (header.refusal)
    return refuse({*header.refusal, notice.str()});
  Schedule schedule;
  schedule.shape = shape;
  schedule.steps = takeValues<Step>(notice, header.steps);
  schedule.rowStarts = takeValues<int>(notice, shape.ranks + 1);
  Costs costs = orThrow(readCosts(orThrow(decodeText("the step's costs", notice.str())), shape));
  Source source(orThrow(verifySchedule(std::move(schedule))));
  ProvedProgram program = orThrow(lowerForRuntime(source, costs, how));
  if (fingerprintOf(*program) != header.fingerprint)
    throw Error("mismatch", "this rank has lowered the step's order to another program than the "
                            "first rank has: all need the same build of schedc, and the same "
                            "kind of device");
  return StepProgram{std::move(source), std::move(costs), std::move(program)};
}

} // namespace schedc

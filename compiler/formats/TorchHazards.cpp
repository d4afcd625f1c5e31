#include "compiler/formats/TorchHazards.h"

#include "compiler/proof/CheckCollectives.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

void dropLocalTransfers(Program &written, int rank, Warnings &warnings) {
  const auto isLocal = [&](const Instruction &instruction) {
    return instruction.isTransfer() && written.shape.edgeOf(instruction.message()) != none &&
           !written.hasPeer(instruction);
  };
  std::vector<Instruction> &list = written.ranks[rank].instructions;
  const auto first = llvm::find_if(list, isLocal);
  if (first == list.end())
    return;
  if (llvm::none_of(warnings,
                    [](const Diagnostic &warning) { return warning.code == Code::LocalTransfer; }))
    warnings.push_back(
        written.accuse(Code::LocalTransfer, rank, *first, "is a transfer within one rank")
            .note("PyTorch would send to itself and fail: it hands such tensors over without any "
                  "cell"));
  for (size_t index = 1; index < list.size(); ++index)
    if (isLocal(list[index]))
      list[index - 1].step.joinsNext = false;
  std::erase_if(list, isLocal);
}

} // namespace

std::optional<Diagnostic> checkLastStageOrder(const SoundSchedule &schedule) {
  const int last = schedule->shape.stages() - 1;
  for (int microbatch = 1; microbatch < schedule->shape.microbatches; ++microbatch) {
    const int lower = schedule.stepOf({last, Pass::Forward, microbatch - 1});
    const int higher = schedule.stepOf({last, Pass::Forward, microbatch});
    if (lower < higher)
      continue;
    const int rank = schedule->shape.rankOfStage[last];
    const Step &early = schedule->steps[higher];
    return schedule
        ->blame(Code::ForwardOrder, rank, early,
                text("rank {0}: the last stage runs its forwards out of order, {1} before {2}",
                     rank, schedule->provenance.describe(early),
                     schedule->provenance.describe(schedule->steps[lower])))
        .note("PyTorch would pair microbatches with the wrong losses; schedc's runtime takes any "
              "order");
  }
  return std::nullopt;
}

void reviewForTorch(Program &written, const SoundSchedule &schedule, Warnings &warnings) {
  const auto foreign = llvm::find_if(
      schedule->steps, [](const Step &step) { return needsVersion2(step.action.pass); });
  if (foreign != schedule->steps.end())
    warnings.push_back(schedule->blame(
        Code::Dialect, schedule->shape.rankOf(foreign->action), *foreign,
        "PyTorch cannot load this file, since it has no " + featuresOfVersion2(*schedule)));
  if (std::optional<Diagnostic> hazard = checkLastStageOrder(schedule))
    warnings.push_back(std::move(*hazard));

  // To a compute-only file PyTorch adds the collectives itself.
  const Collectives present = collectivesOf(written);
  if (present == Collectives{} && !written.has(Op::Send) && !written.has(Op::Receive))
    return;
  llvm::append_range(warnings, checkCollectives(written, {.reduce = true, .shard = present.shard}));
  for (int rank = 0; rank < written.shape.ranks; ++rank)
    dropLocalTransfers(written, rank, warnings);
}

} // namespace schedc

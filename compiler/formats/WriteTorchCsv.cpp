#include "compiler/formats/WriteTorchCsv.h"

#include "compiler/formats/TorchHazards.h"
#include "compiler/formats/WriteRows.h"
#include "compiler/lowering/Lower.h"

namespace schedc {
namespace {

llvm::Expected<Program> lowerForTorch(const Source &source, const Costs &costs) {
  if (llvm::Error error = checkRunsInTorch(source.schedule()))
    return error;
  // PyTorch scales gradients only at REDUCE_GRAD, and ignores UNSHARD and RESHARD without FSDP.
  Program program = orderInstructions(source, costs, {.reduce = true, .shard = true}).program;
  if (llvm::Error error = proveOrder(program, source.schedule()))
    return error;
  return program;
}

} // namespace

llvm::Error checkRunsInTorch(const SoundSchedule &schedule) {
  if (const std::string features = featuresOfVersion2(*schedule); !features.empty())
    return refuse(Diagnostic{Code::Unsupported, "PyTorch's CSV cannot hold " + features}.note(
        "a program (-o FILE.json) holds any schedule, and `compile --to rows` shows its cells"));
  if (schedule.isInference())
    return refuse(
        Diagnostic{Code::Unsupported, "PyTorch cannot load a schedule with no backward"}.note(
            "export a training schedule, whose eval() skips the backward, or use --to program"));
  if (std::optional<Diagnostic> hazard = checkLastStageOrder(schedule)) {
    hazard->code = Code::Unsupported;
    return refuse(std::move(*hazard));
  }
  return llvm::Error::success();
}

llvm::Error writeTorchCsv(const SoundSchedule &schedule, llvm::raw_ostream &out) {
  if (llvm::Error error = checkRunsInTorch(schedule))
    return error;
  writeRows(*schedule, out);
  return llvm::Error::success();
}

llvm::Error writeTorchCommsCsv(const Source &source, const Costs &costs, llvm::raw_ostream &out) {
  llvm::Expected<Program> program = lowerForTorch(source, costs);
  if (program)
    writeRows(*program, out);
  return program.takeError();
}

llvm::Error writeTorchCommsCsvWithWaits(const Source &source, const Costs &costs,
                                        llvm::raw_ostream &out) {
  llvm::Expected<Program> program = lowerForTorch(source, costs);
  if (program)
    writeRows(*program, out, placeWaits(*program));
  return program.takeError();
}

} // namespace schedc

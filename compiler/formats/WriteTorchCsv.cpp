#include "compiler/formats/WriteTorchCsv.h"

#include "compiler/formats/TorchHazards.h"
#include "compiler/lowering/Lower.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

template <typename Instructions> void writeRow(const Instructions &row, llvm::raw_ostream &out) {
  constexpr llvm::StringLiteral overlapEnd = ")OVERLAP_F_B";
  std::array<char, size_t{1} << 16> buffer;
  char *end = buffer.data();
  bool closesCell = false;
  for (const Instruction &each : row) {
    if (end + Instruction::longestName + overlapEnd.size() + 2 > buffer.end()) {
      out.write(buffer.data(), end - buffer.data());
      end = buffer.data();
    }
    if (each.step.joinsNext)
      *end++ = '(';
    end = each.writeName(end);
    if (closesCell)
      end = llvm::copy(overlapEnd, end);
    closesCell = each.step.joinsNext;
    *end++ = closesCell ? ';' : ',';
  }
  end[-1] = '\n';
  out.write(buffer.data(), end - buffer.data());
}

} // namespace

llvm::Error checkRunsInTorch(const SoundSchedule &schedule) {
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
  const auto asInstruction = [](const Step &step) { return Instruction{Op::Compute, step}; };
  for (int rank = 0; rank < schedule->shape.ranks; ++rank)
    writeRow(llvm::map_range(schedule->row(rank), asInstruction), out);
  return llvm::Error::success();
}

llvm::Error writeTorchCommsCsv(const Source &source, const Costs &costs, llvm::raw_ostream &out) {
  if (llvm::Error error = checkRunsInTorch(source.schedule()))
    return error;
  // PyTorch scales gradients only at REDUCE_GRAD, and ignores UNSHARD and RESHARD without FSDP.
  const Program program = orderInstructions(source, costs, {.reduce = true, .shard = true}).program;
  if (llvm::Error error = proveOrder(program).takeError())
    return error;
  for (const RankProgram &rank : program.ranks)
    writeRow(rank.instructions, out);
  return llvm::Error::success();
}

} // namespace schedc

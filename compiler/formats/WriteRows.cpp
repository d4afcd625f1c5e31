#include "compiler/formats/WriteRows.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

template <typename Instructions> void writeRow(const Instructions &row, llvm::raw_ostream &out) {
  constexpr llvm::StringLiteral overlapEnd = ")OVERLAP_F_B";
  std::array<char, size_t{1} << 16> buffer;
  char *end = buffer.data();
  bool closesCell = false;
  for (const Instruction &instruction : row) {
    if (end + Instruction::longestName + overlapEnd.size() + 2 > buffer.end()) {
      out.write(buffer.data(), end - buffer.data());
      end = buffer.data();
    }
    if (instruction.step.joinsNext)
      *end++ = '(';
    end = instruction.writeName(end);
    if (closesCell)
      end = llvm::copy(overlapEnd, end);
    closesCell = instruction.step.joinsNext;
    *end++ = closesCell ? ';' : ',';
  }
  if (!row.empty())
    out.write(buffer.data(), end - 1 - buffer.data()); // Without the last comma.
  out << '\n';
}

} // namespace

void writeRows(const Schedule &schedule, llvm::raw_ostream &out) {
  const auto asInstruction = [](const Step &step) { return Instruction{Op::Compute, step}; };
  for (int rank = 0; rank < schedule.shape.ranks; ++rank)
    writeRow(llvm::map_range(schedule.row(rank), asInstruction), out);
}

void writeRows(const Program &program, llvm::raw_ostream &out) {
  for (const RankProgram &rank : program.ranks)
    writeRow(rank.instructions, out);
}

} // namespace schedc

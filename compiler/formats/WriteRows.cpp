#include "compiler/formats/WriteRows.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace schedc {
namespace {

template <typename Instructions> void writeCells(const Instructions &row, llvm::raw_ostream &out) {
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
}

} // namespace

void writeRows(const Schedule &schedule, llvm::raw_ostream &out) {
  const auto asInstruction = [](const Step &step) { return Instruction{Op::Compute, step}; };
  for (int rank = 0; rank < schedule.shape.ranks; ++rank) {
    writeCells(llvm::map_range(schedule.row(rank), asInstruction), out);
    out << '\n';
  }
}

void writeRows(const Program &program, llvm::raw_ostream &out, const Waits &waits) {
  for (const auto &[rank, own] : llvm::enumerate(program.ranks)) {
    llvm::ListSeparator comma(",");
    size_t written = 0;
    const auto writeUpTo = [&, list = llvm::ArrayRef(own.instructions)](size_t end) {
      if (written < end)
        writeCells(list.slice(written, end - written), out << comma);
      written = end;
    };
    for (const PlacedWait &wait :
         waits.empty() ? llvm::ArrayRef<PlacedWait>() : llvm::ArrayRef(waits[rank])) {
      writeUpTo(wait.position);
      out << comma << wait.name();
    }
    writeUpTo(own.instructions.size());
    out << '\n';
  }
}

} // namespace schedc

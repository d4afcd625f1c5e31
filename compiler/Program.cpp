#include "compiler/Program.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/xxhash.h"

#include <array>
#include <charconv>

namespace schedc {

namespace {

struct Kind {
  llvm::StringLiteral name;
  Op op;
  Pass pass = Pass::Forward;
};

/// Spelt as in PyTorch's CSV.
constexpr std::array<Kind, 11> kinds = {{
    {"F", Op::Compute, Pass::Forward},
    {"B", Op::Compute, Pass::Backward},
    {"I", Op::Compute, Pass::Input},
    {"W", Op::Compute, Pass::Weight},
    {"SEND_F", Op::Send, Pass::Forward},
    {"SEND_B", Op::Send, Pass::Backward},
    {"RECV_F", Op::Receive, Pass::Forward},
    {"RECV_B", Op::Receive, Pass::Backward},
    {"UNSHARD", Op::Gather},
    {"RESHARD", Op::Release},
    {"REDUCE_GRAD", Op::Reduce},
}};

} // namespace

std::optional<Instruction> instructionOfKind(llvm::StringRef kind) {
  for (const Kind &known : kinds)
    if (known.name.equals_insensitive(kind))
      return Instruction{known.op, {{0, known.pass, 0}}};
  return std::nullopt;
}

llvm::StringRef Instruction::kind() const {
  static constexpr std::array firstKindOf = {0, 4, 6, 8, 9, 10}; // In the order of `Op`.
  const Kind &kind = kinds[firstKindOf[static_cast<size_t>(op)] + static_cast<int>(action().pass)];
  assert(kind.op == op && "an instruction has a pass that its op cannot have");
  return kind.name;
}

char *Instruction::writeName(char *out) const {
  constexpr int mostDigits = 11;
  out = std::to_chars(out, out + mostDigits, action().stage).ptr;
  for (const char letter : kind())
    *out++ = letter;
  return hasMicrobatch() ? std::to_chars(out, out + mostDigits, action().microbatch).ptr : out;
}

std::string Instruction::name() const {
  std::array<char, longestName> letters;
  return {letters.data(), writeName(letters.data())};
}

bool Program::has(Op op) const {
  return llvm::any_of(ranks, [op](const RankProgram &rank) {
    return llvm::any_of(rank.instructions, [op](const Instruction &each) { return each.op == op; });
  });
}

Schedule Program::schedule() const {
  Schedule result;
  result.shape = shape;
  result.provenance = provenance;
  size_t most = 0;
  for (const RankProgram &rank : ranks)
    most += rank.instructions.size();
  result.steps.reserve(most);
  for (const RankProgram &rank : ranks) {
    for (const Instruction &instruction : rank.instructions)
      if (instruction.op == Op::Compute)
        result.steps.push_back(instruction.step);
    result.endRow();
  }
  return result;
}

uint64_t fingerprintOf(const Program &program) {
  std::vector<int> words = program.shape.rankOfStage;
  for (const RankProgram &rank : program.ranks) {
    words.push_back(static_cast<int>(rank.instructions.size()));
    for (const Instruction &each : rank.instructions)
      words.insert(words.end(), {static_cast<int>(each.op), static_cast<int>(each.action().pass),
                                 each.action().stage, each.action().microbatch, each.step.joinsNext,
                                 each.reads, each.writes, each.waits, each.records});
  }
  return llvm::xxHash64(
      llvm::StringRef(reinterpret_cast<const char *>(words.data()), words.size() * sizeof(int)));
}

} // namespace schedc

#include "compiler/Program.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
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

/// All but the verbs, spelt as in PyTorch's CSV.
constexpr std::array<Kind, 7> kinds = {{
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
  if (const auto pass = kind.size() == 1 ? passOf(llvm::toUpper(kind.front())) : std::nullopt)
    return Instruction{Op::Compute, {{0, *pass, 0}}};
  for (const Kind &known : kinds)
    if (known.name.equals_insensitive(kind))
      return Instruction{known.op, {{0, known.pass, 0}}};
  return std::nullopt;
}

llvm::StringRef Instruction::kind() const {
  if (op == Op::Compute)
    return {&action().verb().letter, 1};
  static constexpr std::array firstKindOf = {none, 0, 2, 4, 5, 6}; // In the order of `Op`.
  const Kind &kind = kinds[firstKindOf[static_cast<size_t>(op)] + static_cast<int>(action().pass)];
  assert(kind.op == op && "an instruction has a pass that its op cannot have");
  return kind.name;
}

char *Instruction::writeName(char *out) const {
  constexpr int mostDigits = 11;
  out = std::to_chars(out, out + mostDigits, action().stage).ptr;
  for (const char letter : kind())
    *out++ = letter;
  if (hasMicrobatch())
    out = std::to_chars(out, out + mostDigits, action().microbatch).ptr;
  if (distance == 1)
    return out;
  out = llvm::copy(llvm::StringRef(op == Op::Send ? "_TO_" : "_FROM_"), out);
  return std::to_chars(out, out + mostDigits, peerStage()).ptr;
}

std::string Instruction::name() const {
  std::array<char, longestName> letters;
  return {letters.data(), writeName(letters.data())};
}

Messages Program::messagesReadBy(const Instruction &instruction) const {
  Messages messages;
  if (instruction.op == Op::Send)
    messages.push_back(instruction.message());
  else if (instruction.op == Op::Compute)
    shape.forEachReceived(instruction.action(),
                          [&](Message message) { messages.push_back(message); });
  return messages;
}

Messages Program::messagesWrittenBy(const Instruction &instruction) const {
  Messages messages;
  if (instruction.op == Op::Receive)
    messages.push_back(instruction.message());
  else if (instruction.op == Op::Compute)
    shape.forEachSent(instruction.action(), [&](Message message) { messages.push_back(message); });
  return messages;
}

bool Program::has(Op op) const {
  return llvm::any_of(ranks, [op](const RankProgram &rank) {
    return llvm::any_of(rank.instructions,
                        [op](const Instruction &instruction) { return instruction.op == op; });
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

CollectivePlan Program::collectives() const {
  CollectivePlan plan;
  bool hasAny = false;
  for (const RankProgram &rank : ranks) {
    std::vector<PlacedCollective> &placed = plan.ranks.emplace_back();
    llvm::SmallDenseSet<int> gathered;
    int position = 0;
    for (const Instruction &instruction : rank.instructions) {
      const int stage = instruction.action().stage;
      const Op op = instruction.op;
      if (op == Op::Compute)
        ++position;
      else if (op == Op::Reduce || (op == Op::Gather && gathered.insert(stage).second) ||
               (op == Op::Release && gathered.erase(stage)))
        placed.push_back({position, {op, instruction.step}});
    }
    hasAny = hasAny || !placed.empty();
  }
  return hasAny ? plan : CollectivePlan();
}

uint64_t fingerprintOf(const Program &program) {
  const Shape &shape = program.shape;
  std::vector<int> words = shape.rankOfStage;
  const auto addList = [&](llvm::ArrayRef<int> list) {
    words.push_back(static_cast<int>(list.size()));
    llvm::append_range(words, list);
  };
  words.push_back(shape.slices);
  for (const std::vector<Copy> &copies : shape.copies)
    for (const auto &[rank, begin, end] : copies)
      addList({rank, begin, end});
  for (const Shape::Neighbours &neighbours : shape.graph)
    addList(neighbours.after);
  for (const RankProgram &rank : program.ranks) {
    words.push_back(static_cast<int>(rank.instructions.size()));
    for (const Instruction &instruction : rank.instructions) {
      const Action action = instruction.action();
      words.insert(words.end(), {static_cast<int>(instruction.op), static_cast<int>(action.pass),
                                 action.stage, action.microbatch, instruction.step.joinsNext,
                                 instruction.distance, instruction.waits, instruction.records});
      addList(rank.slotsIn(instruction.reads));
      addList(rank.slotsIn(instruction.writes));
    }
  }
  return llvm::xxHash64(
      llvm::StringRef(reinterpret_cast<const char *>(words.data()), words.size() * sizeof(int)));
}

} // namespace schedc

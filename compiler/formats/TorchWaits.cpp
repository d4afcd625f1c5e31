#include "compiler/formats/TorchWaits.h"

#include "llvm/ADT/STLExtras.h"

#include <deque>
#include <map>

namespace schedc {
namespace {

/// Two ranks do their transfers with each other in one order. So once a rank has used a tensor from
/// a peer, that peer has posted the receives of all that was sent to it before.
std::vector<PlacedWait> waitsOf(const Program &program, const std::vector<Instruction> &list) {
  std::vector<PlacedWait> waits;
  std::map<int, std::deque<int>> unwaitedSendsTo;
  std::map<std::string, int> positionOfReceive;
  const auto awaitSends = [&](std::deque<int> &sends, int before, int position) {
    for (; !sends.empty() && sends.front() < before; sends.pop_front())
      waits.push_back({position, list[sends.front()]});
  };

  const int end = static_cast<int>(list.size());
  for (int index = 0; index < end; ++index) {
    const Instruction &instruction = list[index];
    const int afterCell = index + (instruction.step.joinsNext ? 2 : 1);
    if (instruction.op == Op::Reduce) // PyTorch allows one unfinished reduce on a rank.
      waits.push_back({afterCell, instruction});
    else if (instruction.op == Op::Send)
      unwaitedSendsTo[program.peerOf(instruction)].push_back(index);
    else if (instruction.op == Op::Receive)
      positionOfReceive[instruction.name()] = index;
    else if (instruction.op == Op::Compute)
      program.shape.forEachReceived(instruction.action(), [&](Message message) {
        const Instruction receive = Instruction::transfer(Op::Receive, message);
        awaitSends(unwaitedSendsTo[program.peerOf(receive)],
                   positionOfReceive.extract(receive.name()).mapped(), afterCell);
      });
  }
  for (auto &[peer, sends] : unwaitedSendsTo)
    awaitSends(sends, end, end);
  return waits;
}

std::optional<Diagnostic> checkRank(const Program &written, int rank,
                                    llvm::ArrayRef<PlacedWait> waits) {
  const std::vector<Instruction> &list = written.ranks[rank].instructions;
  std::map<std::string, int> pending;
  const Instruction *reduce = nullptr;
  for (int position = 0; position <= std::ssize(list); ++position) {
    for (; !waits.empty() && waits.front().position == position; waits = waits.drop_front()) {
      const PlacedWait &wait = waits.front();
      if (pending.erase(wait.awaited.name()) == 0)
        return Diagnostic{Code::Dialect,
                          text("rank {0}: {1} follows no unfinished {2}", rank,
                               written.provenance.describe(wait.awaited.step, wait.name()),
                               wait.awaited.name()),
                          written.provenance.locate(wait.awaited.step), rank, wait.name()};
      if (wait.awaited.op == Op::Reduce)
        reduce = nullptr;
    }
    if (position == std::ssize(list) || !needsWait(list[position]))
      continue;
    const Instruction &instruction = list[position];
    if (instruction.op == Op::Reduce && reduce)
      return written.accuse(Code::Dialect, rank, instruction,
                            "comes before the wait for " + written.describe(*reduce));
    if (instruction.op == Op::Reduce)
      reduce = &instruction;
    pending.emplace(instruction.name(), position);
  }
  if (pending.empty())
    return std::nullopt;
  const Instruction &first = list[std::ranges::min_element(pending, llvm::less_second())->second];
  return written.accuse(Code::Dialect, rank, first, "has no later " + PlacedWait{0, first}.name());
}

} // namespace

std::string PlacedWait::name() const {
  std::string spelling = awaited.name();
  return spelling.insert(spelling.find_first_not_of("0123456789"), waitPrefix);
}

Waits placeWaits(const Program &program) {
  Waits waits;
  for (const RankProgram &rank : program.ranks)
    waits.push_back(waitsOf(program, rank.instructions));
  return waits;
}

std::optional<Diagnostic> checkWaits(const Program &written, const Waits &waits) {
  if (llvm::all_of(waits, [](const auto &ofRank) { return ofRank.empty(); }))
    return std::nullopt;
  for (const auto &[rank, ofRank] : llvm::enumerate(waits))
    if (std::optional<Diagnostic> fault = checkRank(written, static_cast<int>(rank), ofRank))
      return std::move(*fault).note("PyTorch refuses this file; `schedc compile --to "
                                    "torch-comms-csv --torch-version 2.16` places the waits anew");
  return std::nullopt;
}

} // namespace schedc

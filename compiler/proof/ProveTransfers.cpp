#include "compiler/proof/ProveTransfers.h"

#include "compiler/proof/Rendezvous.h"
#include "compiler/proof/WaitCycle.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Where in its rank's list each action and each transfer stands, or `none`.
class Positions {
public:
  explicit Positions(const Shape &shape) : actions(shape, none), transfers(shape, {}) {}

  int &of(const Instruction &instruction) {
    if (instruction.op == Op::Compute)
      return actions[instruction.action()];
    Ends &ends = transfers[instruction.message()];
    return instruction.op == Op::Send ? ends.send : ends.receive;
  }
  int ofAction(Action action) const { return actions[action]; }
  int ofSend(Message message) const { return transfers[message].send; }
  int ofReceive(Message message) const { return transfers[message].receive; }
  /// Of the instruction at the other end of `transfer`.
  int ofPartner(const Instruction &transfer) const {
    return transfer.op == Op::Send ? ofReceive(transfer.message()) : ofSend(transfer.message());
  }

private:
  struct Ends {
    int send = none;
    int receive = none;
  };

  ActionTable<int> actions;
  MessageTable<Ends> transfers;
};

llvm::Error findPositions(const Program &program, Positions &positions) {
  for (int rank = 0; rank < program.shape.ranks; ++rank) {
    const std::vector<Instruction> &list = program.ranks[rank].instructions;
    for (int index = 0; index < std::ssize(list); ++index) {
      const Instruction &instruction = list[index];
      if (!instruction.hasMicrobatch())
        continue;
      const auto mismatch = [&](const std::string &why) {
        return refuse(program.accuse(Code::Mismatch, rank, instruction, why));
      };
      if (instruction.isTransfer() && !program.hasPeer(instruction))
        return mismatch("has no partner: no stage on another rank is at its other end");
      int &position = positions.of(instruction);
      if (position != none)
        return mismatch("has no partner: it repeats " + program.describe(list[position]));
      position = index;
    }
  }
  return llvm::Error::success();
}

llvm::Error checkPresent(const Program &program, const Positions &positions, int rank,
                         const Instruction &instruction) {
  const auto mismatch = [&](const std::string &why) {
    return refuse(program.accuse(Code::Mismatch, rank, instruction, why));
  };
  if (instruction.isTransfer()) {
    if (positions.ofAction(instruction.action()) == none)
      return mismatch("has no tensor: the schedule has no backward");
    const Op other = instruction.op == Op::Send ? Op::Receive : Op::Send;
    if (positions.ofPartner(instruction) == none)
      return mismatch(text("has no partner: rank {0} never runs {1}", program.peerOf(instruction),
                           Instruction::transfer(other, instruction.message()).name()));
  }
  if (instruction.op != Op::Compute)
    return llvm::Error::success();
  std::optional<Message> lost;
  program.shape.forEachReceived(instruction.action(), [&](Message message) {
    // With the send there, that send is reported: it has the better place to point at.
    if (positions.ofReceive(message) == none && positions.ofSend(message) == none)
      lost = message;
  });
  if (!lost)
    return llvm::Error::success();
  return mismatch(text("never gets its input from rank {0}: {1} and {2} are missing",
                       program.shape.rankOf(lost->producer),
                       Instruction::transfer(Op::Send, *lost).name(),
                       Instruction::transfer(Op::Receive, *lost).name()));
}

/// A send before its producer, or a consumer before its receive, waits for its own rank.
llvm::Error checkLocalOrder(const Program &program, const Positions &positions, int rank,
                            int index) {
  const std::vector<Instruction> &list = program.ranks[rank].instructions;
  const Instruction &instruction = list[index];
  int needed = none;
  if (instruction.op == Op::Send)
    needed = positions.ofAction(instruction.action());
  else if (instruction.op == Op::Compute)
    program.shape.forEachReceived(instruction.action(), [&](Message message) {
      needed = std::max(needed, positions.ofReceive(message));
    });
  if (needed < index)
    return llvm::Error::success();
  return refuse(explainDeadlock(program, {{instruction, list[needed]}}));
}

/// Each of the rank's receives has its partner by now, so it remains to compare their orders on
/// each link.
llvm::Error checkPairing(const Program &program, const Positions &positions, int rank) {
  // Going backwards, this holds the receive from each peer whose tensor is sent earliest.
  struct Receive {
    const Instruction *instruction = nullptr;
    int sentAt = INT32_MAX;
  };
  llvm::SmallDenseMap<int, Receive> earliest;
  std::optional<std::pair<const Instruction *, const Instruction *>> firstSwap;
  const auto sentAt = [&](const Instruction *receive) { return positions.ofPartner(*receive); };
  for (const Instruction &instruction : llvm::reverse(program.ranks[rank].instructions)) {
    if (instruction.op != Op::Receive)
      continue;
    const Receive receive{&instruction, sentAt(&instruction)};
    Receive &rival = earliest[program.peerOf(instruction)];
    if (rival.sentAt < receive.sentAt)
      firstSwap = {receive.instruction, rival.instruction};
    else
      rival = receive;
  }
  if (!firstSwap)
    return llvm::Error::success();

  const auto [receive, overtaken] = *firstSwap;
  const int peer = program.peerOf(*receive);
  const std::vector<Instruction> &sends = program.ranks[peer].instructions;
  return refuse(
      program
          .blame(Code::Mismatch, rank, *receive,
                 text("rank {0}: {1} would get the tensor of {2} from rank {3}", rank,
                      program.describe(*receive), program.describe(sends[sentAt(overtaken)]), peer))
          .note(text("messages carry no tags, and rank {0} runs {1} only later", peer,
                     program.describe(sends[sentAt(receive)]))));
}

/// Whether the program would finish if a send never had to wait for its receive.
bool finishesWithBuffering(const Program &program, const Positions &positions) {
  std::vector<int> heads(program.shape.ranks);
  std::vector<int> awake(program.shape.ranks);
  std::iota(awake.begin(), awake.end(), 0);
  while (!awake.empty()) {
    const int rank = awake.back();
    awake.pop_back();
    const std::vector<Instruction> &list = program.ranks[rank].instructions;
    for (int &head = heads[rank]; head < std::ssize(list); ++head) {
      const Instruction &instruction = list[head];
      if (instruction.op == Op::Send)
        awake.push_back(program.peerOf(instruction));
      else if (instruction.op == Op::Receive &&
               positions.ofPartner(instruction) >= heads[program.peerOf(instruction)])
        break;
    }
  }
  return std::ranges::equal(heads, program.ranks, [](int head, const RankProgram &rank) {
    return head == std::ssize(rank.instructions);
  });
}

/// A stuck rank waits for exactly one other, so the cycles are disjoint and easy to list.
std::vector<int> shortestCycleOfRanks(const Program &program, const Rendezvous &run) {
  std::vector<int> shortest;
  std::vector<bool> seen(program.shape.ranks);
  for (int start = 0; start < program.shape.ranks; ++start) {
    std::vector<int> path;
    int rank = start;
    for (; run.headOf(rank) && !seen[rank]; rank = program.peerOf(*run.headOf(rank))) {
      seen[rank] = true;
      path.push_back(rank);
    }
    path.erase(path.begin(), llvm::find(path, rank));
    if (!path.empty() && (shortest.empty() || path.size() < shortest.size()))
      shortest = std::move(path);
  }
  return shortest;
}

llvm::Error checkProgress(const Program &program, const Positions &positions) {
  Rendezvous run(program);
  run.run();
  const std::vector<int> cycle = shortestCycleOfRanks(program, run);
  if (cycle.empty())
    return llvm::Error::success();

  std::vector<Wait> waits;
  for (const int rank : cycle) {
    const Instruction &head = *run.headOf(rank);
    const int partner = positions.ofPartner(head);
    waits.push_back({head, program.ranks[program.peerOf(head)].instructions[partner]});
  }
  Diagnostic result = explainDeadlock(program, std::move(waits));
  if (finishesWithBuffering(program, positions))
    result.notes.emplace_back("only buffering would hide this: it may pass with small tensors and "
                              "hang with large ones");
  return refuse(std::move(result));
}

} // namespace

llvm::Error checkOwnership(const Program &program) {
  for (int rank = 0; rank < program.shape.ranks; ++rank) {
    for (const Instruction &instruction : program.ranks[rank].instructions) {
      const Code code = instruction.isTransfer() ? Code::Mismatch : Code::Malformed;
      if (!program.shape.contains(instruction.action()))
        return refuse(program.accuse(code, rank, instruction,
                                     "lies outside the schedule's " + program.shape.str()));
      // A collective is for the rank's own copy of the stage.
      const int home = program.shape.rankOf(instruction.action());
      if (home != rank &&
          (instruction.hasMicrobatch() || !program.shape.holds(rank, instruction.action().stage)))
        return refuse(program.accuse(code, rank, instruction,
                                     text("names a stage that lives on rank {0}", home)));
    }
  }
  return llvm::Error::success();
}

llvm::Error proveTransfers(const Program &program) {
  Positions positions(program.shape);
  if (llvm::Error error = findPositions(program, positions))
    return error;
  for (int rank = 0; rank < program.shape.ranks; ++rank) {
    for (const Instruction &instruction : program.ranks[rank].instructions)
      if (llvm::Error error = checkPresent(program, positions, rank, instruction))
        return error;
    if (llvm::Error error = checkPairing(program, positions, rank))
      return error;
    for (int index = 0; index < std::ssize(program.ranks[rank].instructions); ++index)
      if (llvm::Error error = checkLocalOrder(program, positions, rank, index))
        return error;
  }
  return checkProgress(program, positions);
}

} // namespace schedc

#include "compiler/proof/ProveTransfers.h"

#include "compiler/proof/Rendezvous.h"
#include "compiler/proof/WaitCycle.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Where in its rank's list an action and its two transfers stand.
struct Positions {
  int receive = none;
  int compute = none;
  int send = none;
};

llvm::Error findPositions(const Program &program, ActionTable<Positions> &positions) {
  for (int rank = 0; rank < program.shape.ranks; ++rank) {
    const std::vector<Instruction> &list = program.ranks[rank].instructions;
    for (int at = 0; at < std::ssize(list); ++at) {
      const Instruction &each = list[at];
      if (each.op == Op::Compute)
        positions[each.action()].compute = at;
      if (!each.isTransfer())
        continue;
      const auto mismatch = [&](const std::string &why) {
        return refuse(program.accuse(Code::Mismatch, rank, each, why));
      };
      if (program.peerOf(each) == none)
        return mismatch("has no partner: no stage on another rank is at its other end");
      Positions &found = positions[each.action()];
      int &position = each.op == Op::Send ? found.send : found.receive;
      if (position != none)
        return mismatch("has no partner: it repeats " + program.describe(list[position]));
      position = at;
    }
  }
  return llvm::Error::success();
}

/// The instruction that should stand at the other end of `transfer`.
Instruction partnerOf(const Instruction &transfer) {
  if (transfer.op == Op::Receive)
    return {Op::Send, {onward(transfer.action(), -1)}};
  return {Op::Receive, {onward(transfer.action(), 1)}};
}

llvm::Error checkPresent(const Program &program, const ActionTable<Positions> &positions, int rank,
                         const Instruction &each) {
  const auto mismatch = [&](const std::string &why) {
    return refuse(program.accuse(Code::Mismatch, rank, each, why));
  };
  if (each.isTransfer()) {
    if (positions[each.action()].compute == none)
      return mismatch("has no tensor: the schedule has no backward");
    const Instruction partner = partnerOf(each);
    const Positions &found = positions[partner.action()];
    if ((partner.op == Op::Send ? found.send : found.receive) == none)
      return mismatch(
          text("has no partner: rank {0} never runs {1}", program.peerOf(each), partner.name()));
  } else if (each.op == Op::Compute && program.shape.sourceOf(each.action()) != none &&
             positions[each.action()].receive == none) {
    const Instruction receive{Op::Receive, {onward(each.action(), 0)}};
    // With the send there, that send is reported: it has the better place to point at.
    if (const Instruction send = partnerOf(receive); positions[send.action()].send == none)
      return mismatch(text("never gets its input from rank {0}: {1} and {2} are missing",
                           program.peerOf(receive), send.name(), receive.name()));
  }
  return llvm::Error::success();
}

/// A send before its producer, or a consumer before its receive, waits for its own rank.
llvm::Error checkLocalOrder(const Program &program, const ActionTable<Positions> &positions,
                            int rank, int at) {
  const std::vector<Instruction> &list = program.ranks[rank].instructions;
  const Instruction &each = list[at];
  if (each.op != Op::Send && each.op != Op::Compute)
    return llvm::Error::success();
  const Positions &found = positions[each.action()];
  const int needed = each.op == Op::Send ? found.compute : found.receive;
  if (needed < at)
    return llvm::Error::success();
  return refuse(explainDeadlock(program, {{each, list[needed]}}));
}

/// Each of the rank's receives has its partner by now, so it remains to compare their orders on
/// each link.
llvm::Error checkPairing(const Program &program, const ActionTable<Positions> &positions,
                         int rank) {
  // Going backwards, this holds the receive from each peer whose tensor is sent earliest.
  llvm::SmallDenseMap<int, const Instruction *> earliest;
  std::optional<std::pair<const Instruction *, const Instruction *>> firstSwap;
  const auto sentAt = [&](const Instruction *receive) {
    return positions[Program::producerFor(*receive)].send;
  };
  for (const Instruction &each : llvm::reverse(program.ranks[rank].instructions)) {
    if (each.op != Op::Receive)
      continue;
    const Instruction *&rival = earliest[program.peerOf(each)];
    if (rival && sentAt(rival) < sentAt(&each))
      firstSwap = {&each, rival};
    else
      rival = &each;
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
bool finishesWithBuffering(const Program &program, const ActionTable<Positions> &positions) {
  std::vector<int> heads(program.shape.ranks);
  std::vector<int> awake(program.shape.ranks);
  std::iota(awake.begin(), awake.end(), 0);
  int finished = 0;
  while (!awake.empty()) {
    const int rank = awake.back();
    awake.pop_back();
    const std::vector<Instruction> &list = program.ranks[rank].instructions;
    for (int &head = heads[rank]; head < std::ssize(list); finished += ++head == std::ssize(list)) {
      const Instruction &each = list[head];
      if (each.op == Op::Send)
        awake.push_back(program.peerOf(each));
      else if (each.op == Op::Receive &&
               positions[Program::producerFor(each)].send >= heads[program.peerOf(each)])
        break;
    }
  }
  return finished == program.shape.ranks;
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

llvm::Error checkProgress(const Program &program, const ActionTable<Positions> &positions) {
  Rendezvous run(program);
  run.run();
  const std::vector<int> cycle = shortestCycleOfRanks(program, run);
  if (cycle.empty())
    return llvm::Error::success();

  std::vector<Wait> waits;
  for (const int rank : cycle) {
    const Instruction &head = *run.headOf(rank);
    const Positions &found = positions[partnerOf(head).action()];
    const int partner = head.op == Op::Send ? found.receive : found.send;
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
    for (const Instruction &each : program.ranks[rank].instructions) {
      const Code code = each.isTransfer() ? Code::Mismatch : Code::Malformed;
      if (!program.shape.contains(each.action()))
        return refuse(
            program.accuse(code, rank, each, "lies outside the schedule's " + program.shape.str()));
      if (const int home = program.shape.rankOf(each.action()); home != rank)
        return refuse(
            program.accuse(code, rank, each, text("names a stage that lives on rank {0}", home)));
    }
  }
  return llvm::Error::success();
}

llvm::Error proveTransfers(const Program &program) {
  ActionTable<Positions> positions(program.shape, {});
  if (llvm::Error error = findPositions(program, positions))
    return error;
  for (int rank = 0; rank < program.shape.ranks; ++rank) {
    for (const Instruction &each : program.ranks[rank].instructions)
      if (llvm::Error error = checkPresent(program, positions, rank, each))
        return error;
    if (llvm::Error error = checkPairing(program, positions, rank))
      return error;
    for (int at = 0; at < std::ssize(program.ranks[rank].instructions); ++at)
      if (llvm::Error error = checkLocalOrder(program, positions, rank, at))
        return error;
  }
  return checkProgress(program, positions);
}

} // namespace schedc

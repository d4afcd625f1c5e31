// Runs a program in the strictest model: a rank does one thing at a time, and a send and a
// receive finish together or not at all.
#pragma once

#include "compiler/Program.h"

#include <numeric>

namespace schedc {

/// Keeps each rank's position, so that a run that got stuck can be inspected or resumed.
class Rendezvous {
public:
  /// Every transfer of `program` must have a peer.
  explicit Rendezvous(const Program &program) : program(program), heads(program.shape.ranks) {}

  int position(int rank) const { return heads[rank]; }

  /// The instruction that `rank` has reached, or null at the end of its list.
  const Instruction *headOf(int rank) const {
    const std::vector<Instruction> &list = program.ranks[rank].instructions;
    prefetchAfter(list.data() + heads[rank]);
    return heads[rank] < std::ssize(list) ? &list[heads[rank]] : nullptr;
  }

  /// Whether `transfer`, which `rank` has reached, finds its peer ready for it.
  bool meets(int rank, const Instruction &transfer) const {
    const Instruction *other = headOf(program.peerOf(transfer));
    return other && other->isTransfer() && other->op != transfer.op &&
           program.peerOf(*other) == rank;
  }

  /// Goes as far as possible, calling `local(rank)` or `transfer(sender, receiver)` before it
  /// moves past those ranks' heads. Collectives count as local: replicas run one program, so they
  /// reach a collective together.
  template <typename Local, typename Transfer> void run(Local local, Transfer transfer) {
    std::vector<int> awake(heads.size());
    std::iota(awake.begin(), awake.end(), 0);
    while (!awake.empty()) {
      const int rank = awake.back();
      awake.pop_back();
      for (const Instruction *head = headOf(rank); head; ++heads[rank], head = headOf(rank)) {
        if (!head->isTransfer()) {
          local(rank);
          continue;
        }
        if (!meets(rank, *head))
          break;
        const int peer = program.peerOf(*head);
        if (head->op == Op::Send)
          transfer(rank, peer);
        else
          transfer(peer, rank);
        ++heads[peer];
        awake.push_back(peer);
      }
    }
  }

  void run() {
    run([](int) {}, [](int, int) {});
  }

private:
  const Program &program;
  std::vector<int> heads;
};

} // namespace schedc

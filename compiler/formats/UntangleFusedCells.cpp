#include "compiler/formats/UntangleFusedCells.h"

#include "compiler/proof/Rendezvous.h"

namespace schedc {
namespace {

bool isFused(const Instruction &instruction) {
  return instruction.isTransfer() && instruction.step.joinsNext;
}

/// Swaps the halves of the cell that `rank` has reached, if it is a fused one.
bool swapHalves(Program &written, const Rendezvous &run, int rank) {
  if (!run.headOf(rank) || !isFused(*run.headOf(rank)))
    return false;
  Instruction *pair = &written.ranks[rank].instructions[run.position(rank)];
  std::swap(pair[0], pair[1]);
  std::swap(pair[0].step.joinsNext, pair[1].step.joinsNext);
  return true;
}

/// Looks for a way for stuck `rank` to meet a peer, trying both orders at both ends.
bool unstick(Program &written, const Rendezvous &run, int rank) {
  for (int own = 0; own < 2 && run.headOf(rank); ++own, swapHalves(written, run, rank)) {
    const int peer = written.peerOf(*run.headOf(rank));
    for (int other = 0; other < 2; ++other, swapHalves(written, run, peer))
      if (run.meets(rank, *run.headOf(rank)))
        return true;
  }
  return false;
}

} // namespace

void untangleFusedCells(Program &written) {
  bool hasFused = false;
  bool hasPeers = true; // If not, the proof will say so.
  for (const RankProgram &rank : written.ranks) {
    for (const Instruction &instruction : rank.instructions) {
      hasFused |= isFused(instruction);
      hasPeers &= !instruction.isTransfer() || written.hasPeer(instruction);
    }
  }

  Rendezvous run(written);
  for (bool moved = hasFused && hasPeers; moved;) {
    run.run();
    moved = false;
    for (int rank = 0; rank < written.shape.ranks; ++rank)
      moved |= unstick(written, run, rank);
  }

  for (RankProgram &rank : written.ranks)
    for (Instruction &instruction : rank.instructions)
      instruction.step.joinsNext &= !instruction.isTransfer();
}

} // namespace schedc

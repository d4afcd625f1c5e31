// A schedule lowered to what each rank issues. Nothing here is proved yet.
#pragma once

#include "compiler/Schedule.h"

#include "llvm/ADT/SmallVector.h"

namespace schedc {

/// Where a rank issues an instruction. A stream only starts a copy or a collective, which then runs
/// on a lane of its own.
enum class Stream : uint8_t { Compute, Communication };

constexpr Lane laneOf(Stream stream) {
  return stream == Stream::Compute ? Lane::Compute : Lane::Communication;
}

inline llvm::StringRef nameOf(Lane lane) { return laneNames[static_cast<size_t>(lane)]; }
inline llvm::StringRef nameOf(Stream stream) { return nameOf(laneOf(stream)); }

constexpr Stream otherThan(Stream stream) {
  return stream == Stream::Compute ? Stream::Communication : Stream::Compute;
}

/// A value for each of the two streams.
template <typename T> struct PerStream {
  T compute;
  T communication;

  T &operator[](Stream stream) { return stream == Stream::Compute ? compute : communication; }
};

enum class Op : uint8_t {
  /// Runs the step's action.
  Compute,
  /// Sends what the step's action produced. The pass is F or B, the latter for an I too.
  Send,
  /// Receives what the step's action will consume. The pass is F or B, likewise.
  Receive,
  /// Assembles the stage's sharded parameters from all replicas.
  Gather,
  /// Frees what `Gather` assembled.
  Release,
  /// Sums the stage's weight gradients over all replicas.
  Reduce,
};

struct Instruction {
  Instruction() = default;
  Instruction(Op op, const Step &step) : step(step), op(op) {}

  [[no_unique_address]] Step step; // Lets `op` use the step's spare byte.
  Op op = Op::Compute;
  /// For a transfer: how far apart the numbers of its edge's stages are.
  int distance = 1;
  /// Buffer slots, which `RankProgram::slotsIn` lists. A receive writes one and its consumer reads
  /// it; a producer writes one and its send reads it. An action has one for each of its messages
  /// that crosses ranks.
  int reads = none;
  int writes = none;
  /// Events. The stream waits for one before the instruction, and records one after it. A wait
  /// refers to the event's latest record earlier in the list, as in CUDA.
  int waits = none;
  int records = none;

  Action action() const { return step.action; }
  bool isTransfer() const { return op == Op::Send || op == Op::Receive; }
  bool canOverlapWith(const Instruction &other) const {
    return op == Op::Compute && other.op == Op::Compute &&
           canOverlap(action().pass, other.action().pass);
  }
  Stream stream() const {
    return op == Op::Compute || op == Op::Release ? Stream::Compute : Stream::Communication;
  }

  Lane lane() const {
    if (op == Op::Compute)
      return action().verb().lane;
    return op == Op::Gather || op == Op::Reduce ? Lane::Collective : laneOf(stream());
  }
  bool hasMicrobatch() const { return op == Op::Compute || isTransfer(); }

  // For transfers.

  /// The send or the receive of `message`, written where `step` is.
  static Instruction transfer(Op op, Message message, const Step &step = {}) {
    Instruction result(op, step);
    result.setMessage(message);
    return result;
  }
  void setMessage(Message message) {
    step.action = op == Op::Send ? message.producer : message.consumer;
    step.joinsNext = false;
    distance = message.laterStage() - message.earlierStage();
  }
  /// Whether the stage at the other end is the later one.
  bool facesLaterStage() const { return (op == Op::Send) == (action().pass == Pass::Forward); }
  int peerStage() const { return action().stage + (facesLaterStage() ? distance : -distance); }
  /// Returns false if `stage` lies on the wrong side.
  bool setPeerStage(int stage) {
    distance = facesLaterStage() ? stage - action().stage : action().stage - stage;
    return distance > 0;
  }
  Message message() const {
    const Action peer{peerStage(), action().pass, action().microbatch};
    return op == Op::Send ? Message{action(), peer} : Message{peer, action()};
  }
  int slot() const { return op == Op::Send ? reads : writes; }

  /// Its name without the numbers: "I", "SEND_F", "REDUCE_GRAD".
  llvm::StringRef kind() const;
  /// Its name as a cell of PyTorch's CSV: "2I5", "2SEND_F5", "2REDUCE_GRAD". A transfer that skips
  /// stages also names its other end: "0SEND_F5_TO_2", "2RECV_F5_FROM_0".
  std::string name() const;
  /// The same into `out`, which has room for `longestName`. Returns the end.
  char *writeName(char *out) const;
  static constexpr size_t longestName = 56;
};

static_assert(sizeof(Instruction) == 36);

/// The instruction of a `kind` such as "I", "SEND_F" or "UNSHARD", for stage and microbatch 0.
std::optional<Instruction> instructionOfKind(llvm::StringRef kind);

/// One rank's instructions, of both streams, in the order in which its host issues them.
struct RankProgram {
  std::vector<Instruction> instructions;
  int slots = 0;
  int events = 0;
  /// Of the actions that read or write several slots. Keeping them here keeps instructions small.
  std::vector<std::vector<int>> slotLists = {};

  /// The slots in an instruction's `reads` or `writes`. That is a slot, `none`, or else counts down
  /// from there through `slotLists`. The result may refer to `operand`.
  llvm::ArrayRef<int> slotsIn(const int &operand) const {
    if (operand < none)
      return slotLists[none - 1 - operand];
    return {&operand, operand == none ? 0U : 1U};
  }
  int operandFor(llvm::ArrayRef<int> list) {
    if (list.size() <= 1)
      return list.empty() ? none : list.front();
    slotLists.push_back(list.vec());
    return none - static_cast<int>(slotLists.size());
  }
  /// Calls `visit` with each slot that `instruction` reads or writes.
  template <typename Visit> void forEachSlot(const Instruction &instruction, Visit visit) const {
    std::ranges::for_each(slotsIn(instruction.reads), visit);
    std::ranges::for_each(slotsIn(instruction.writes), visit);
  }
};

/// A gather, a release or a reduce, after `position` steps of its rank's row.
struct PlacedCollective {
  int position;
  Instruction instruction;
};

/// Where the collectives stand among the cells.
struct CollectivePlan {
  /// Empty if there are none.
  std::vector<std::vector<PlacedCollective>> ranks;

  bool empty() const { return ranks.empty(); }
  llvm::ArrayRef<PlacedCollective> of(int rank) const {
    return empty() ? llvm::ArrayRef<PlacedCollective>() : llvm::ArrayRef(ranks[rank]);
  }
};

using Messages = llvm::SmallVector<Message, 2>;

struct Program {
  Shape shape;
  std::vector<RankProgram> ranks;
  Provenance provenance;

  /// Whether the message of a transfer travels on an edge, and between two ranks.
  bool hasPeer(const Instruction &transfer) const {
    const Message message = transfer.message();
    return shape.edgeOf(message) != none && shape.crossesRanks(message);
  }
  /// The rank at the other end of a transfer that has one.
  int peerOf(const Instruction &transfer) const {
    return shape.rankOf({transfer.peerStage(), Pass::Forward, transfer.action().microbatch});
  }

  /// The messages that an instruction reads from its slots, or writes to them, in their order.
  Messages messagesReadBy(const Instruction &instruction) const;
  Messages messagesWrittenBy(const Instruction &instruction) const;

  bool has(Op op) const;
  /// The compute instructions alone.
  Schedule schedule() const;
  /// The collectives alone, without a gather or a release that changes nothing.
  CollectivePlan collectives() const;

  std::string describe(const Instruction &instruction) const {
    return provenance.describe(instruction.step, instruction.name());
  }
  /// A diagnostic that points at `instruction` of `rank`.
  Diagnostic blame(Code code, int rank, const Instruction &instruction, std::string message) const {
    return {code, std::move(message), provenance.locate(instruction.step), rank,
            instruction.name()};
  }
  /// The same, worded "rank 1: 3RECV_F0 (line 2, cell 4) `predicate`".
  Diagnostic accuse(Code code, int rank, const Instruction &instruction,
                    llvm::StringRef predicate) const {
    return blame(code, rank, instruction,
                 text("rank {0}: {1} {2}", rank, describe(instruction), predicate));
  }
};

/// Equal for programs that do the same, wherever they were written.
uint64_t fingerprintOf(const Program &program);

} // namespace schedc

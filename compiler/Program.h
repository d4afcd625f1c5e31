// A schedule lowered to what each rank issues. Nothing here is proved yet.
#pragma once

#include "compiler/Schedule.h"

namespace schedc {

enum class Stream : uint8_t { Compute, Communication };

inline llvm::StringRef nameOf(Stream stream) {
  return stream == Stream::Compute ? "compute" : "communication";
}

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
  /// Buffer slots. A receive writes one and its consumer reads it; a producer writes one and its
  /// send reads it. Tensors between stages of one rank pass through none.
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

  bool hasMicrobatch() const { return op == Op::Compute || isTransfer(); }

  /// Its name without the numbers: "I", "SEND_F", "REDUCE_GRAD".
  llvm::StringRef kind() const;
  /// Its name as a cell of PyTorch's CSV: "2I5", "2SEND_F5", "2REDUCE_GRAD".
  std::string name() const;
  /// The same into `out`, which has room for `longestName`. Returns the end.
  char *writeName(char *out) const;
  static constexpr size_t longestName = 40;
};

static_assert(sizeof(Instruction) == 32);

/// The instruction of a `kind` such as "I", "SEND_F" or "UNSHARD", for stage and microbatch 0.
std::optional<Instruction> instructionOfKind(llvm::StringRef kind);

/// One rank's instructions, of both streams, in the order in which its host issues them.
struct RankProgram {
  std::vector<Instruction> instructions;
  int slots = 0;
  int events = 0;
};

struct Program {
  Shape shape;
  std::vector<RankProgram> ranks;
  Provenance provenance;

  /// The rank at the other end of a transfer, or `none` if its tensor stays on one rank.
  int peerOf(const Instruction &transfer) const {
    return transfer.op == Op::Send ? shape.destinationOf(transfer.action())
                                   : shape.sourceOf(transfer.action());
  }

  /// The action whose output a transfer carries.
  static Action producerFor(const Instruction &transfer) {
    return onward(transfer.action(), transfer.op == Op::Receive ? -1 : 0);
  }

  bool has(Op op) const;
  /// The compute instructions alone.
  Schedule schedule() const;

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

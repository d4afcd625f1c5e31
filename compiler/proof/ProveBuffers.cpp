#include "compiler/proof/ProveBuffers.h"

namespace schedc {
namespace {

/// Walks one rank's list. A stream runs in order, so all that it knows of the other stream is one
/// number: the latest instruction there that it has waited for.
class RankProof {
public:
  RankProof(const Program &program, int rank, std::vector<int> &gatherOf)
      : program(program), rank(rank), list(program.ranks[rank].instructions), gatherOf(gatherOf),
        recordOf(program.ranks[rank].events, none), lastUseOf(program.ranks[rank].slots, none) {}

  void run() {
    for (at = 0; at < std::ssize(list); ++at) {
      const Instruction &each = list[at];
      if (each.waits != none)
        wait(each);
      checkSlotsNamed(each);
      if (each.reads != none)
        read(each);
      if (each.writes != none)
        write(each);
      checkCollective(each);
      if (each.records != none)
        recordOf[each.records] = at;
    }
  }

private:
  [[noreturn]] void fail(Code code, const std::string &why) const {
    abandon(program.accuse(code, rank, list[at], why));
  }

  void requireAfter(int earlier, const char *shared) {
    const Stream stream = list[at].stream();
    if (earlier != none && list[earlier].stream() != stream && waitedFor[stream] < earlier)
      fail(Code::Mismatch, text("does not wait for {0} on the other stream, and both use {1}",
                                program.describe(list[earlier]), shared));
  }

  void wait(const Instruction &each) {
    const int record = recordOf[each.waits];
    if (record == none)
      fail(Code::Mismatch, text("waits for event {0} before anything records it", each.waits));
    if (list[record].stream() != each.stream())
      waitedFor[each.stream()] = std::max(waitedFor[each.stream()], record);
  }

  void checkSlotsNamed(const Instruction &each) const {
    const bool computes = each.op == Op::Compute;
    const bool reads =
        each.op == Op::Send || (computes && program.shape.sourceOf(each.action()) != none);
    const bool writes =
        each.op == Op::Receive || (computes && program.shape.destinationOf(each.action()) != none);
    if (reads != (each.reads != none))
      fail(Code::Mismatch, reads ? "needs a slot to read" : "has nothing to read from a slot");
    if (writes != (each.writes != none))
      fail(Code::Mismatch, writes ? "needs a slot to write" : "has nothing to write to a slot");
  }

  /// A slot is full when its last use wrote it.
  bool isFull(int slot) const {
    return lastUseOf[slot] != none && list[lastUseOf[slot]].writes == slot;
  }

  void read(const Instruction &each) {
    if (!isFull(each.reads))
      fail(Code::Mismatch, text("reads slot {0}, which is empty", each.reads));
    const Instruction &writer = list[lastUseOf[each.reads]];
    const bool isMeant = writer.op == (each.op == Op::Send ? Op::Compute : Op::Receive) &&
                         onward(writer.action(), 0) == onward(each.action(), 0);
    if (!isMeant)
      fail(Code::Mismatch, text("reads slot {0}, which holds the tensor of {1}", each.reads,
                                program.describe(writer)));
    if (each.reads == each.writes)
      fail(Code::Mismatch, text("writes slot {0} while it reads it", each.reads));
    requireAfter(std::exchange(lastUseOf[each.reads], at), "one slot");
  }

  void write(const Instruction &each) {
    if (isFull(each.writes))
      fail(Code::Mismatch, text("overwrites slot {0} before the tensor of {1} is read", each.writes,
                                program.describe(list[lastUseOf[each.writes]])));
    if (at > 0 && list[at - 1].step.joinsNext && list[at - 1].reads == each.writes)
      fail(Code::Mismatch, text("writes slot {0} while {1}, which it overlaps, reads it",
                                each.writes, program.describe(list[at - 1])));
    requireAfter(std::exchange(lastUseOf[each.writes], at), "one slot");
  }

  void checkCollective(const Instruction &each) {
    int &gather = gatherOf[each.action().stage];
    if (each.stream() == Stream::Compute) {
      requireAfter(gather, "the stage's parameters");
      lastCompute = at;
    } else if (each.op == Op::Gather) {
      // The allocator may hand it memory that any earlier compute is still using.
      requireAfter(lastCompute, "the allocator's memory");
      gather = at;
    } else if (each.op == Op::Reduce) {
      requireAfter(lastCompute, "the gradients");
    }
  }

  const Program &program;
  int rank;
  llvm::ArrayRef<Instruction> list;
  std::vector<int> &gatherOf;
  std::vector<int> recordOf;
  std::vector<int> lastUseOf;
  PerStream<int> waitedFor = {none, none};
  int lastCompute = none;
  int at = 0;
};

} // namespace

llvm::Error proveBuffers(const Program &program) {
  std::vector<int> gatherOf(program.shape.stages(), none);
  return attempt([&] {
    for (int rank = 0; rank < program.shape.ranks; ++rank)
      RankProof(program, rank, gatherOf).run();
  });
}

} // namespace schedc

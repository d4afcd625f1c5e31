#include "runtime/control/Activity.h"

namespace schedc {
namespace {

std::string describe(const Program &program, const Instruction &instruction) {
  const Provenance &source = program.provenance;
  std::string words = instruction.name();
  if (const Location where = source.locate(instruction.step))
    words += text(" ({0}{1})", where.str(),
                  instruction.step.phase == 0
                      ? ""
                      : ", phase " + printable(source.phases[instruction.step.phase]));
  if (instruction.isTransfer())
    return words + text(" {0} rank {1}", instruction.op == Op::Send ? "to" : "from",
                        program.peerOf(instruction));
  return words + (instruction.stream() == Stream::Communication ? " with its replicas" : "");
}

} // namespace

std::string Activity::str() const {
  std::string words = what ? text("while {0}", what) : "";
  if (group)
    words += peer == none ? text(" with the other {0}s", group->noun)
                          : text(" with {0} {1}", group->noun, peer);
  if (!program)
    return words;

  llvm::ArrayRef<Instruction> rest =
      llvm::ArrayRef(program->ranks[rank].instructions).drop_front(index);
  if (what) // A gather ahead of the first cell would suggest replicas, even where there are none.
    rest = rest.drop_until(std::mem_fn(&Instruction::hasMicrobatch));
  if (rest.empty()) // The copies of this rank take no microbatch.
    return words;
  words += (what ? ", before " : "in ") + describe(*program, rest.front());
  const auto *transfer = std::ranges::find_if(rest, &Instruction::isTransfer);
  if (rest.front().stream() == Stream::Compute && transfer != rest.end())
    words += ", ahead of " + describe(*program, *transfer);
  return words;
}

} // namespace schedc

#include "runtime/control/Agreement.h"

#include "runtime/control/Notes.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

std::vector<std::string> exchangeNotes(Group &group, const std::string &note, const char *what,
                                       Activity &activity) {
  std::vector<std::string> notes(group.size, note);
  if (group.size > 1)
    group.mailbox->broadcast(Mailbox::Topic::Exchange, note);
  for (int member = 0; member < group.size; ++member) {
    activity = Activity::with(group, member, what);
    if (member != group.self)
      notes[member] = group.mailbox->receive(member, Mailbox::Topic::Exchange);
  }
  return notes;
}

void agreeOnProgram(Group &group, const Program &program, int rank, const std::string &terms,
                    Activity &activity) {
  constexpr const char *what = "comparing programs";
  const std::string name =
      program.provenance.file ? printable(program.provenance.file->name) : "a schedule";
  const std::string mine = text("{0}: {1} for {2}", terms, name, program.shape.str());
  for (const auto &[member, theirs] : llvm::enumerate(exchangeNotes(group, mine, what, activity))) {
    if (llvm::StringRef(theirs).split(':').first == terms)
      continue;
    activity = {&program, rank, 0, what, &group, static_cast<int>(member)};
    throw Error("mismatch", text("the programs differ: here it is {0}, and on {1} {2} it is {3}",
                                 mine, group.noun, member, theirs));
  }
}

std::vector<MicrobatchFacts> agreeOnStep(Group &pipeline, const Program &program,
                                         const std::string &call,
                                         std::vector<MicrobatchFacts> facts, Activity &activity) {
  const int first = program.shape.rankOfStage.front();
  if (pipeline.self == first) {
    if (pipeline.size > 1)
      pipeline.mailbox->broadcast(Mailbox::Topic::Step, call + '\n' + noteOf(facts));
    return facts;
  }
  activity = {&program, pipeline.self, 0, "starting a step", &pipeline, first};
  const std::string note = pipeline.mailbox->receive(first, Mailbox::Topic::Step);
  const auto [theirCall, theirFacts] = llvm::StringRef(note).split('\n');
  if (theirCall != call)
    throw Error(
        "mismatch",
        text("this rank called {0}, but rank {1} called {2}: all ranks must make the same calls",
             call, first, theirCall));
  return valuesIn<MicrobatchFacts>(theirFacts.str());
}

} // namespace schedc

#include "runtime/control/Agreement.h"

#include "runtime/control/Notices.h"

#include "llvm/ADT/STLExtras.h"

#include <map>

namespace schedc {

std::vector<std::string> exchangeNotices(Group &group, const std::string &notice, const char *what,
                                         Activity &activity) {
  std::vector<std::string> notices(group.size, notice);
  if (group.size > 1)
    group.mailbox->broadcast(Mailbox::Topic::Exchange, notice);
  for (int member = 0; member < group.size; ++member) {
    activity = Activity::with(group, member, what);
    if (member != group.self)
      notices[member] = group.mailbox->receive(member, Mailbox::Topic::Exchange);
  }
  return notices;
}

void agreeOnProgram(Group &group, const Program &program, int rank, const std::string &terms,
                    Activity &activity) {
  constexpr const char *what = "comparing programs";
  const std::string name =
      program.provenance.file ? printable(program.provenance.file->name) : "a schedule";
  const std::string mine = text("{0}: {1} for {2}", terms, name, program.shape.str());
  for (const auto &[member, theirs] :
       llvm::enumerate(exchangeNotices(group, mine, what, activity))) {
    if (llvm::StringRef(theirs).split(':').first == terms)
      continue;
    activity = {&program, rank, 0, what, &group, static_cast<int>(member)};
    throw Error("mismatch", text("the programs differ: here it is {0}, and on {1} {2} it is {3}",
                                 mine, group.noun, member, theirs));
  }
}

std::vector<MicrobatchFacts> agreeOnStep(Group &pipeline, const Program &program,
                                         const std::string &call,
                                         const std::vector<MicrobatchFacts> &facts,
                                         Activity &activity) {
  const Shape &shape = program.shape;
  const std::vector<int> tellers = shape.ranksWithData();
  std::map<int, std::vector<MicrobatchFacts>> factsOf = {{pipeline.self, facts}};
  if (pipeline.size > 1 && llvm::is_contained(tellers, pipeline.self))
    pipeline.mailbox->broadcast(Mailbox::Topic::Step, call + '\n' + noticeOf(facts));
  for (const int teller : tellers) {
    if (teller == pipeline.self)
      continue;
    activity = {&program, pipeline.self, 0, "starting a step", &pipeline, teller};
    const std::string notice = pipeline.mailbox->receive(teller, Mailbox::Topic::Step);
    const auto [theirCall, theirFacts] = llvm::StringRef(notice).split('\n');
    if (theirCall != call)
      throw Error(
          "mismatch",
          text("this rank called {0}, but rank {1} called {2}: all ranks must make the same calls",
               call, teller, theirCall));
    factsOf[teller] = valuesIn<MicrobatchFacts>(theirFacts.str());
  }

  // Stage 0 gives the rows and the length. Every stage that takes data adds to the signature.
  std::vector<MicrobatchFacts> agreed(shape.microbatches);
  for (int stage = 0; stage < shape.stages(); ++stage) {
    for (int microbatch = 0; microbatch < shape.microbatches && shape.takesData(stage);
         ++microbatch) {
      const MicrobatchFacts &told =
          factsOf.at(shape.rankOf({stage, Pass::Forward, microbatch}))[microbatch];
      constexpr uint64_t oddMultiplier = 0x9E3779B97F4A7C15;
      if (stage == 0)
        agreed[microbatch] = told;
      else
        agreed[microbatch].signature =
            agreed[microbatch].signature * oddMultiplier + told.signature;
    }
  }
  return agreed;
}

} // namespace schedc

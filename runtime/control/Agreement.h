// What the ranks make sure of before they send anything: a rank that differed would hang, or swap
// tensors silently.
#pragma once

#include "runtime/control/Activity.h"

namespace schedc {

/// What the first stage's rank tells the others about a microbatch.
struct MicrobatchFacts {
  /// Equal for microbatches whose inputs have the same shapes.
  uint64_t signature = 0;
  int64_t rows = 1;
};

// Each function keeps `activity`, the host's, up to date with whom it waits for.

/// Everybody's `note`, in the order of the members.
std::vector<std::string> exchangeNotes(Group &group, const std::string &note, const char *what,
                                       Activity &activity);

/// Throws unless all members of `group` have the same `terms`, which hold no colon. `rank` is this
/// one's place in `program`.
void agreeOnProgram(Group &group, const Program &program, int rank, const std::string &terms,
                    Activity &activity);

/// The first stage's rank passes its `facts`, and all get them. Throws unless this rank is making
/// the same `call`, which is one line. It is no barrier: that rank may begin a step while the
/// others finish the last.
std::vector<MicrobatchFacts> agreeOnStep(Group &pipeline, const Program &program,
                                         const std::string &call,
                                         std::vector<MicrobatchFacts> facts, Activity &activity);

} // namespace schedc

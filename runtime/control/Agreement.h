// What the ranks make sure of before they send anything: a rank that differed would hang, or swap
// tensors silently.
#pragma once

#include "runtime/control/Activity.h"
#include "schedc/StepTuning.h"

namespace schedc {

/// What the ranks that take data tell the others about a microbatch.
struct MicrobatchFacts {
  /// Equal for microbatches whose inputs have the same shapes.
  uint64_t signature = 0;
  int64_t rows = 1;
  /// Of a piece of a sequence.
  int64_t length = 1;
  /// What a tuned step takes its costs from.
  MicrobatchSize size = {};
};

// Each function keeps `activity`, the host's, up to date with whom it waits for.

/// Everybody's `notice`, in the order of the members.
std::vector<std::string> exchangeNotices(Group &group, const std::string &notice, const char *what,
                                         Activity &activity);

/// Throws unless all members of `group` have the same `terms`, which hold no colon. `rank` is this
/// one's place in `program`.
void agreeOnProgram(Group &group, const Program &program, int rank, const std::string &terms,
                    Activity &activity);

/// Each rank that takes data passes its `facts`, and all get those of the stages that each
/// microbatch enters by. Throws unless this rank is making the same `call` as they, which is one
/// line. It is no barrier: those ranks may begin a step while the others finish the last.
std::vector<MicrobatchFacts> agreeOnStep(Group &pipeline, const Program &program,
                                         const std::string &call,
                                         const std::vector<MicrobatchFacts> &facts,
                                         Activity &activity);

} // namespace schedc

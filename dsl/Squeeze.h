// The `squeeze` statement: moves actions into earlier idle time.
#pragma once

#include "compiler/proof/VerifySchedule.h"

namespace schedc::dsl {

/// Plays `schedule` with one tick for each action. In each tick, a rank runs the earliest action
/// of its row that is ready, as long as no rank comes to hold more activations than the fullest
/// one did. After its last forward it puts every I before every W, since only an I has a rank
/// waiting for it. Errors point at `statement`.
llvm::Expected<SoundSchedule> squeeze(const SoundSchedule &schedule, const Location &statement);

} // namespace schedc::dsl

// How `explain` prints idle time and advice, in words and in JSON.
#pragma once

#include "explainer/Advice.h"
#include "tools/common/Report.h"

namespace schedc {

/// A time with its unit, as in "21.5 ms".
using TimeInWords = llvm::function_ref<std::string(double)>;

/// `ranks` has the number by which the user knows each rank.
void reportIdleTime(const TimedStep &step, llvm::ArrayRef<int> ranks, TimeInWords inWords,
                    Report &report);
void reportAdvice(llvm::ArrayRef<Advice> advice, double stepLength, TimeInWords inWords,
                  Report &report);

} // namespace schedc

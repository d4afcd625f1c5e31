// Starts ranks as processes on this machine, over loopback.
#pragma once

#include "tests/support/Process.h"

#include <list>

namespace schedc::test {

int freePort();

/// Starts `command(place)` for each place, with the variables that torchrun would set.
std::list<Process> startRanks(int places, const std::function<Words(int place)> &command,
                              const Environment &added = {});

} // namespace schedc::test

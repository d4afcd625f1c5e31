// Puts the flags of `estimate` and `plan` on the command line.
#pragma once

#include "planner/request/Flags.h"
#include "tools/schedc/Cli.h"

namespace schedc {

void addFlags(CLI::App &command, const planner::Flags &flags);

} // namespace schedc

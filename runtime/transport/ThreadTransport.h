// A transport between threads, as strict as the proof's model: a send ends only with its receive.
#pragma once

#include "runtime/transport/Transport.h"

namespace schedc {

/// One end for each member.
std::vector<std::unique_ptr<Transport>> makeThreadTransports(int members);

} // namespace schedc

// A strict double of the NCCL calls that the back end makes: no buffering, messages matched by
// order alone, calls that are not on the stream until they have been polled, and no lazy edges.
#pragma once

#include "runtime/transport/NcclTransport.h"

namespace schedc::fake {

CUstream_st *currentStreamHandle();

/// `maxCTAs` of each communicator that the calling thread has made, or 0 where it was not set.
std::vector<int> ncclCtaLimits();

/// Makes the calling thread's newest communicator report a remote error from now on.
void breakNetwork();

} // namespace schedc::fake

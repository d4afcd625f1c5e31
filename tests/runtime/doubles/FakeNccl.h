// A strict double of the NCCL calls that the back end makes: no buffering, messages matched by
// order alone, calls that are not on the stream until they have been polled, and no lazy edges.
#pragma once

namespace schedc::fake {

/// Makes the calling thread's newest communicator report a remote error from now on.
void breakNetwork();

} // namespace schedc::fake

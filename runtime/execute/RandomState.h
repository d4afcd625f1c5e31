// The default random generators belong to the process. So where ranks are threads, and a forward is
// to be replayed, the ranks take turns at them.
#pragma once

#include "runtime/streams/Streams.h"

#include <mutex>
#include <thread>

namespace schedc {

/// While it lives, the thread that made it counts as a rank of this process.
class RankThread {
public:
  RankThread();
  ~RankThread();
  RankThread(const RankThread &) = delete;
  RankThread &operator=(const RankThread &) = delete;

private:
  const std::thread::id id = std::this_thread::get_id();
};

/// Hold the result during every F and R. It costs nothing where the process has one rank.
std::unique_lock<std::mutex> lockRandomState(Streams &streams);

} // namespace schedc

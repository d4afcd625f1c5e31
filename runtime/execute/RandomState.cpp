#include "runtime/execute/RandomState.h"

#include <set>

namespace schedc {
namespace {

std::mutex rankThreadsMutex;
std::multiset<std::thread::id> rankThreads;

bool hasSeveralRankThreads() {
  const std::scoped_lock lock(rankThreadsMutex);
  return !rankThreads.empty() && *rankThreads.begin() != *rankThreads.rbegin();
}

} // namespace

RankThread::RankThread() {
  const std::scoped_lock lock(rankThreadsMutex);
  rankThreads.insert(id);
}

RankThread::~RankThread() {
  const std::scoped_lock lock(rankThreadsMutex);
  rankThreads.erase(rankThreads.find(id));
}

std::unique_lock<std::mutex> lockRandomState(Streams &streams) {
  static std::mutex mutex;
  if (!hasSeveralRankThreads())
    return {};
  // A stage may wait for its device, as `item` does. If the device were still waiting for another
  // rank's forward, which needs the lock, neither would go on.
  if (!streams.isHostMemory())
    streams.drain();
  return std::unique_lock(mutex);
}

} // namespace schedc

#include "runtime/control/Channel.h"

#include <condition_variable>
#include <deque>

namespace schedc {
namespace {

struct Inbox {
  /// Nothing stands for `stopReceiving`.
  void push(std::optional<Channel::Arrival> arrival) {
    const std::lock_guard lock(mutex);
    arrivals.push_back(std::move(arrival));
    hasArrivals.notify_one();
  }

  std::mutex mutex;
  std::condition_variable hasArrivals;
  std::deque<std::optional<Channel::Arrival>> arrivals;
};

class ThreadChannel final : public Channel {
public:
  ThreadChannel(std::shared_ptr<std::vector<Inbox>> inboxes, int self)
      : inboxes(std::move(inboxes)), self(self) {}

  void send(int peer, const std::string &bytes) override { (*inboxes)[peer].push({{self, bytes}}); }
  void stopReceiving() override { (*inboxes)[self].push(std::nullopt); }

  std::optional<Arrival> receive() override {
    Inbox &inbox = (*inboxes)[self];
    std::unique_lock lock(inbox.mutex);
    inbox.hasArrivals.wait(lock, [&] { return !inbox.arrivals.empty(); });
    std::optional<Arrival> arrival = std::move(inbox.arrivals.front());
    inbox.arrivals.pop_front();
    return arrival;
  }

private:
  const std::shared_ptr<std::vector<Inbox>> inboxes;
  const int self;
};

} // namespace

std::vector<std::shared_ptr<Channel>> makeThreadChannels(int members) {
  const auto inboxes = std::make_shared<std::vector<Inbox>>(members);
  std::vector<std::shared_ptr<Channel>> ends(members);
  for (int member = 0; member < members; ++member)
    ends[member] = std::make_shared<ThreadChannel>(inboxes, member);
  return ends;
}

} // namespace schedc

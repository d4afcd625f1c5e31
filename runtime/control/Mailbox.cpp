#include "runtime/control/Mailbox.h"

#include "runtime/control/Notices.h"

namespace schedc {

struct Mailbox::Outbox {
  explicit Outbox(std::shared_ptr<Channel> channel) : channel(std::move(channel)) {}

  void send(int peer, const std::string &bytes) {
    std::string problem;
    try {
      channel->send(peer, bytes);
    } catch (const std::exception &) {
      problem = describeCurrentException();
    }
    const std::lock_guard lock(mutex);
    if (unreachable.empty())
      unreachable = problem;
    if (--unsent == 0)
      emptied.notify_all();
  }

  void checkReachable() {
    const std::lock_guard lock(mutex);
    if (!unreachable.empty())
      throwRuntime("another rank's host cannot be reached (NCCL_SOCKET_IFNAME, or on the CPU "
                   "GLOO_SOCKET_IFNAME, chooses the network): {0}",
                   unreachable);
  }

  const std::shared_ptr<Channel> channel;
  std::mutex mutex;
  std::condition_variable emptied;
  int unsent = 0;
  std::string unreachable;
};

Mailbox::Mailbox(std::shared_ptr<Channel> channel, int self, int size, Alarm &alarm)
    : self(self), size(size), alarm(alarm), outbox(std::make_shared<Outbox>(std::move(channel))),
      listener([this] { listen(); }) {
  try {
    for (const int neighbour : {self - 1, self + 1})
      if (neighbour >= 0 && neighbour < size)
        post(neighbour, {self, Topic::Hello}, "");
    flush();
    anyOf({}); // Nobody leaves before all have their neighbours, and are done with the job's store.
  } catch (...) {
    stopListening();
    throw;
  }
}

Mailbox::~Mailbox() { stopListening(); }

void Mailbox::stopListening() {
  outbox->channel->stopReceiving();
  listener.join();
}

bool Mailbox::isBroadcast(Topic topic) {
  return topic == Topic::Exchange || topic == Topic::Step || topic == Topic::Tuning ||
         topic == Topic::Failure;
}

void Mailbox::post(int peer, const Header &header, const std::string &notice) {
  std::string bytes = noticeOf(std::vector{header}) + notice;
  {
    const std::lock_guard lock(outbox->mutex);
    ++outbox->unsent;
  }
  Worker &worker = std::abs(peer - self) == 1 ? toNeighbours : toOthers;
  worker.post([outbox = outbox, peer, bytes = std::move(bytes)] { outbox->send(peer, bytes); });
}

void Mailbox::send(int peer, Topic topic, const std::string &notice) {
  assert(!isBroadcast(topic) && "this topic is for broadcasts");
  post(peer, {self, topic}, notice);
}

void Mailbox::broadcast(Topic topic, const std::string &notice) {
  assert(isBroadcast(topic) && "this topic is not for broadcasts");
  passOn({self, topic}, notice);
}

/// To the neighbours that lie further from the origin.
void Mailbox::passOn(const Header &header, const std::string &notice) {
  if (self >= header.origin && self + 1 < size)
    post(self + 1, header, notice);
  if (self <= header.origin && self > 0)
    post(self - 1, header, notice);
}

void Mailbox::listen() {
  try {
    while (const std::optional<Channel::Arrival> arrival = outbox->channel->receive()) {
      deliver(*arrival);
      arrived.notify_all();
    }
  } catch (const std::exception &) {
    alarm.raise({Alarm::Origin::Link, describeCurrentException()});
  }
}

void Mailbox::deliver(const Channel::Arrival &arrival) {
  const std::lock_guard lock(mutex);
  if (!arrival.bytes) {
    departed.insert(arrival.from);
    return;
  }
  const Header header = valuesIn<Header>(arrival.bytes->substr(0, sizeof(Header))).front();
  std::string notice = arrival.bytes->substr(sizeof header);
  if (header.topic == Topic::Failure && news)
    return;
  if (isBroadcast(header.topic)) // First, so that the flush at the end of our step covers it.
    passOn(header, notice);
  if (header.topic == Topic::Failure)
    news = std::move(notice);
  else
    notices[{header.origin, header.topic}].push_back(std::move(notice));
}

std::string Mailbox::receive(int origin, Topic topic) {
  const int sender = !isBroadcast(topic) ? origin : origin < self ? self - 1 : self + 1;
  const Instant start = std::chrono::steady_clock::now();
  while (true) {
    std::unique_lock lock(mutex);
    std::deque<std::string> &queue = notices[{origin, topic}];
    if (arrived.wait_for(lock, glance, [&] { return !queue.empty(); })) {
      std::string notice = std::move(queue.front());
      queue.pop_front();
      return notice;
    }
    if (departed.contains(sender))
      alarm.raise({Alarm::Origin::Link, "the connection was closed: another rank's process has "
                                        "ended, or has dropped its pipeline"});
    lock.unlock();
    checkWait(start);
  }
}

void Mailbox::checkWait(Instant start) {
  if (std::optional<std::string> account = failure(); account && since(start) > stallThreshold)
    alarm.raise({Alarm::Origin::Peer, std::move(*account)});
  alarm.checkWaitSince(start);
  outbox->checkReachable();
}

bool Mailbox::awaitOutbox(Seconds patience) {
  std::unique_lock lock(outbox->mutex);
  return outbox->emptied.wait_for(lock, patience, [&] { return outbox->unsent == 0; });
}

void Mailbox::flush() {
  const Instant start = std::chrono::steady_clock::now();
  while (!awaitOutbox(glance))
    checkWait(start);
}

// In round k each member passes what it knows to the one 2^k places on, round the ring.
std::vector<bool> Mailbox::anyOf(const std::vector<bool> &flags) {
  std::string known(flags.begin(), flags.end());
  for (int distance = 1; distance < size; distance *= 2) {
    send((self + distance) % size, Topic::Vote, known);
    const std::string theirs = receive((self + size - distance) % size, Topic::Vote);
    if (theirs.size() != known.size())
      throwUsage("the replicas differ in which weights they train");
    std::ranges::transform(known, theirs, known.begin(), std::logical_or());
  }
  return {known.begin(), known.end()};
}

void Mailbox::announceFailure(const std::string &message) {
  {
    const std::lock_guard lock(mutex);
    if (!news)
      broadcast(Topic::Failure, message);
  }
  awaitOutbox(10 * glance);
}

std::optional<std::string> Mailbox::failure(Seconds patience) {
  std::unique_lock lock(mutex);
  if (patience > Seconds(0))
    arrived.wait_for(lock, patience, [&] { return news.has_value(); });
  return news;
}

} // namespace schedc

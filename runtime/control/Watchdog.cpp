#include "runtime/control/Watchdog.h"

namespace schedc {

using Origin = Alarm::Origin;

Watchdog::Watchdog(Alarm &alarm, std::string rankName)
    : alarm(alarm), rankName(std::move(rankName)), thread([this] { patrol(); }) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex);
    isStopping = true;
  }
  stopping.notify_one();
  thread.join();
}

void Watchdog::watch(Group &group) {
  const std::lock_guard lock(mutex);
  lanes.push_back({group});
}

void Watchdog::expect(const Group &group, const Activity &job) {
  const Instant now = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex);
  Lane &lane = *std::ranges::find(lanes, &group, [](const Lane &other) { return &other.group; });
  if (lane.unfinished.empty())
    lane.lastProgress = now;
  lane.unfinished.push_back({job, now});
}

/// Returns false if the thread should end.
bool Watchdog::pause(std::unique_lock<std::mutex> &lock) {
  return !stopping.wait_for(lock, glance, [&] { return isStopping; });
}

void Watchdog::patrol() {
  std::unique_lock lock(mutex);
  while (!alarm.isRaised()) {
    if (!pause(lock))
      return;
    if (mostStalled())
      std::ranges::for_each(lanes, [this](Lane &lane) { inspect(lane); });
  }
  if (!mostStalled())
    return; // The host is in no wait that it cannot leave, and will see the alarm.

  announceOnce({});
  if (!isInCall)
    llvm::errs() << "schedc: error: " << *account << '\n';
  constexpr std::chrono::seconds timeToCall{2};
  for (const Instant reported = std::chrono::steady_clock::now(); !isInCall;) {
    if (!pause(lock))
      return;
    const Lane *lane = mostStalled();
    if (!isInCall && lane && timeoutOf(*lane) && since(reported) > timeToCall)
      endProcess(*account);
  }
  abortTransports();
}

/// The lane whose jobs have stood still longest, or null if all jobs have ended.
const Watchdog::Lane *Watchdog::mostStalled() {
  const Lane *worst = nullptr;
  for (Lane &lane : lanes) {
    if (lane.unfinished.empty())
      continue;
    for (const uint64_t now = lane.group.streams->finished();
         lane.finished < now && !lane.unfinished.empty(); ++lane.finished) {
      lane.unfinished.pop_front();
      lane.lastProgress = std::chrono::steady_clock::now();
    }
    if (!lane.unfinished.empty() && (!worst || lane.lastProgress < worst->lastProgress))
      worst = &lane;
  }
  return worst;
}

std::optional<std::string> Watchdog::timeoutOf(const Lane &lane) const {
  return alarm.checkTimeouts(since(lane.lastProgress), since(lane.unfinished.front().issued));
}

void Watchdog::inspect(Lane &lane) {
  if (lane.unfinished.empty())
    return;
  if (since(lane.lastProgress) > stallThreshold) {
    for (const Lane &any : lanes)
      if (std::optional<std::string> news =
              any.group.mailbox ? any.group.mailbox->failure() : std::nullopt)
        alarm.raise({Origin::Peer, std::move(*news)});
    try {
      if (lane.group.transport)
        lane.group.transport->poll();
    } catch (...) {
      alarm.raise({Origin::Link, describeCurrentException()});
    }
  }
  if (std::optional<std::string> message = timeoutOf(lane))
    alarm.raise({Origin::Timeout, std::move(*message)});
}

const std::string &Watchdog::announceOnce(const Activity &hostActivity) {
  if (account)
    return *account;
  const Lane *stalled = mostStalled();
  const std::string place = (stalled ? stalled->unfinished.front().job : hostActivity).str();

  // A peer's own account says more than a broken connection does, and is sent before that breaks.
  Alarm::Cause cause = alarm.cause();
  for (const Lane &lane : lanes)
    if (lane.group.mailbox && cause.origin == Origin::Link)
      if (std::optional<std::string> news = lane.group.mailbox->failure(stallThreshold))
        cause = {Origin::Peer, std::move(*news)};
  account = cause.origin == Origin::Host ? cause.message
                                         : text("{0} was stuck{1}: {2}", rankName,
                                                place.empty() ? "" : " " + place, cause.message);
  for (const Lane &lane : lanes)
    if (lane.group.mailbox)
      lane.group.mailbox->announceFailure(cause.origin == Origin::Peer ? cause.message : *account);
  return *account;
}

void Watchdog::abortTransports() {
  for (Lane &lane : lanes) {
    lane.unfinished.clear(); // Their programs may go now.
    if (lane.group.transport)
      lane.group.transport->abort();
  }
}

void Watchdog::forgetFinished() {
  const std::lock_guard lock(mutex);
  mostStalled();
}

std::string Watchdog::announce(const Activity &hostActivity) {
  const std::lock_guard lock(mutex);
  return announceOnce(hostActivity);
}

void Watchdog::abort() {
  const std::lock_guard lock(mutex);
  abortTransports();
  isStopping = true;
}

void Watchdog::endProcess(const std::string &account) {
  llvm::errs() << "schedc: error: ending the process, since it would go on with the results of a "
                  "step that has failed: "
               << account << '\n';
  std::_Exit(1);
}

} // namespace schedc

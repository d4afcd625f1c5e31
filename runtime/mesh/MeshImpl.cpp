#include "runtime/mesh/MeshImpl.h"

#include "llvm/ADT/ScopeExit.h"

#include <c10/core/DeviceGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace schedc {
namespace {

std::atomic<int> failuresThrown = 0;

} // namespace

void checkOptions(const MeshOptions &options) {
  constexpr Seconds longest{1e9};
  if (options.replicas < 1)
    throwUsage("a mesh needs at least 1 replica, not {0}", options.replicas);
  if (!(options.timeout > Seconds(0) && options.timeout <= longest))
    throwUsage("the timeout must be above 0 and at most {0} seconds", number(longest.count()));
  if (options.maxTransferSms < 0)
    throwUsage("a transfer cannot take {0} SMs", options.maxTransferSms);
}

Mesh::Impl::Impl(c10::Device device, const Membership &inPipeline, const Membership &inReplicas,
                 const MeshOptions &options)
    : device(device), jobStore(inPipeline.jobStore), alarm(options.timeout, options.whileWaiting),
      pipeline(groups.emplace_back(Group{"rank", inPipeline.self, inPipeline.size})),
      replicas(groups.emplace_back(Group{"replica", inReplicas.self, inReplicas.size})) {
  checkOptions(options);
  watchdog.emplace(alarm, name());
  guard([&] { // In this order on every rank.
    enter(pipeline, inPipeline);
    if (replicas.size > 1)
      enter(replicas, inReplicas);
  });
}

void Mesh::Impl::enter(Group &group, const Membership &membership) {
  activity = Activity::with(group, none, "connecting");
  group.streams = device.is_cpu() ? makeHostStreams(alarm) : makeDeviceStreams(device, alarm);
  const auto watch = llvm::make_scope_exit([&] { watchdog->watch(group); });
  if (group.size == 1)
    return;
  group.mailbox = std::make_unique<Mailbox>(alarm.await(Worker().post(membership.openChannel)),
                                            group.self, group.size, alarm);
  group.transport = membership.makeTransport(*group.mailbox, alarm);
  readGroupTimeouts();
}

Group &Mesh::Impl::addReplicas(const Membership &membership) {
  Group &group = groups.emplace_back(Group{"replica", membership.self, membership.size});
  enter(group, membership);
  return group;
}

Mesh::Impl::~Impl() {
  // An orderly shutdown would wait for peers that are waiting for this rank's next step.
  if (std::uncaught_exceptions() > 0 && !failure)
    shutDown(name() + " left with an exception");
  finish();
}

void Mesh::Impl::finish() noexcept {
  if (failure)
    return;
  try {
    drain();
  } catch (...) {
    // Meshes may share a process group, and then another one's exception was for this failure too.
    const bool isSeen = std::uncaught_exceptions() > 0 || failuresThrown > failuresBeforeCall;
    shutDown(text("{0} failed: {1}", name(), describeCurrentException()), "runtime", isSeen);
  }
}

void Mesh::Impl::guard(llvm::function_ref<void()> body) {
  if (failure)
    throw Error(*failure);
  const c10::DeviceGuard onDevice(device);
  alarm.host = std::this_thread::get_id();
  activity = {};
  failuresBeforeCall = failuresThrown;
  const bool wasInCall = watchdog->isInCall.exchange(true);
  try {
    alarm.check();
    readGroupTimeouts();
    body();
    for (const Group &group : groups)
      if (group.mailbox)
        group.mailbox->flush();
    // In this order, no transport is aborted without an exception to say so.
    watchdog->isInCall = wasInCall;
    alarm.check();
  } catch (...) {
    if (failure)
      throw;
    giveUp();
  }
}

void Mesh::Impl::readGroupTimeouts() {
  Seconds shortest = Seconds::max();
  for (const Group &group : groups)
    if (group.transport)
      shortest = std::min(shortest, group.transport->timeout());
  alarm.groupTimeout = shortest;
}

void Mesh::Impl::giveUp() {
  std::string code = "runtime";
  try {
    throw;
  } catch (const Error &error) {
    code = error.code();
  } catch (...) { // NOLINT(bugprone-empty-catch): it is nested below.
  }
  const std::string place = activity.str();
  shutDown(text("{0} failed{1}: {2}", name(), place.empty() ? "" : " " + place,
                describeCurrentException()),
           code);
  ++failuresThrown;
  std::throw_with_nested(Error(*failure));
}

void Mesh::Impl::shutDown(const std::string &ownAccount, const std::string &code, bool isSeen) {
  watchdog->isInCall = isSeen;
  alarm.raise({Alarm::Origin::Host, ownAccount});
  const std::string account = watchdog->announce(activity);
  if (!isSeen)
    Watchdog::endProcess(account);
  watchdog->abort();
  for (const Group &group : groups)
    if (group.streams)
      group.streams->quiesce();
  failure.emplace(code, account);
}

void Mesh::Impl::announce(const std::string &news) {
  for (const Group &group : groups)
    if (group.mailbox)
      group.mailbox->announceFailure(news);
}

void Mesh::Impl::communicateInTurn(Group &group, const Activity &what, Job job) {
  activity = what;
  group.streams->fence();
  communicate(group, what, std::move(job));
  try {
    group.streams->join();
  } catch (...) {
    giveUp(); // Here, before the stack unwinds: the job may refer to its caller's variables.
  }
}

void Mesh::Impl::join() {
  for (const Group &group : groups)
    if (group.streams)
      group.streams->join();
}

void Mesh::Impl::drain() {
  for (const Group &group : groups)
    if (group.streams)
      group.streams->drain();
  watchdog->forgetFinished();
}

void Mesh::Impl::connect(Group &group, const std::set<int> &peers) {
  // Rising peers on every member make one global order of the pairs, so no two wait for each other.
  for (const int peer : peers)
    if (peer != group.self && group.connected.insert(peer).second)
      communicateInTurn(group, Activity::with(group, peer, "connecting"),
                        [&group, peer] { group.transport->connect(peer); });
}

std::string Mesh::Impl::receiveNotice(const Activity &from, Mailbox::Topic topic) {
  activity = from;
  return from.group->mailbox->receive(from.peer, topic);
}

std::string Mesh::Impl::takeFromFirst(std::string notice, const char *what) {
  for (Group *group : {&pipeline, &replicas}) {
    if (group->self != 0)
      notice = receiveNotice(Activity::with(*group, 0, what), Mailbox::Topic::Exchange);
    else if (group->size > 1)
      group->mailbox->broadcast(Mailbox::Topic::Exchange, notice);
  }
  return notice;
}

std::vector<bool> Mesh::Impl::anyOf(Group &group, const std::vector<bool> &flags,
                                    const char *what) {
  activity = Activity::with(group, none, what);
  return group.size > 1 ? group.mailbox->anyOf(flags) : flags;
}

std::string Mesh::Impl::name() const {
  return text("rank {0}", pipeline.self) +
         (replicas.size > 1 ? text(" of replica {0}", replicas.self) : "");
}

Mesh Mesh::fromProcessGroups(const c10::intrusive_ptr<c10d::ProcessGroup> &pipeline,
                             const c10::intrusive_ptr<c10d::ProcessGroup> &replicas,
                             const MeshOptions &options) {
  if (const int size = replicas ? replicas->getSize() : 1;
      options.replicas != 1 && options.replicas != size)
    throwUsage("the options ask for {0} replicas, but their group has {1}", options.replicas, size);
  const c10::Device device = resolveDevice(options.device);
  return Mesh(
      std::make_shared<Impl>(device, membershipOf(pipeline, pipeline, device, options.timeout),
                             membershipOf(replicas, replicas, device, options.timeout), options));
}

void Mesh::synchronize() const {
  state->guard([&] { state->drain(); });
}

int Mesh::rank() const { return state->pipeline.self; }
int Mesh::ranks() const { return state->pipeline.size; }
int Mesh::replica() const { return state->replicas.self; }
int Mesh::replicas() const { return state->replicas.size; }
c10::Device Mesh::device() const { return state->device; }

} // namespace schedc

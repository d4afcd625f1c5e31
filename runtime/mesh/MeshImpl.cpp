#include "runtime/mesh/MeshImpl.h"

namespace schedc {

using Topic = Mailbox::Topic;

void checkOptions(const MeshOptions &options) {
  constexpr Seconds longest{1e9};
  if (options.replicas < 1)
    throwUsage("a mesh needs at least 1 replica, not {0}", options.replicas);
  if (!(options.timeout > Seconds(0) && options.timeout <= longest))
    throwUsage("the timeout must be above 0 and at most {0} seconds", number(longest.count()));
}

Mesh::Impl::Impl(const Backend &backend, const Membership &inPipeline, const Membership &inReplicas,
                 const MeshOptions &options)
    : device(backend.device), alarm(options.timeout, options.whileWaiting),
      streams(backend.makeStreams(alarm)), pipeline{"rank", inPipeline.self, inPipeline.size},
      replicas{"replica", inReplicas.self, inReplicas.size} {
  checkOptions(options);
  const std::array joins = {std::pair(&pipeline, &inPipeline), std::pair(&replicas, &inReplicas)};
  for (const auto &[group, membership] : joins)
    if (group->size > 1)
      group->mailbox =
          std::make_unique<Mailbox>(membership->store, group->self, group->size, alarm);
  guard([&] {
    for (const auto &[group, membership] : joins) { // In this order on every rank.
      activity = Activity::with(*group, none, "connecting");
      if (group->size > 1)
        group->transport = membership->makeTransport(*group->mailbox);
    }
  });
  watchdog.emplace(alarm, *streams, std::array{&pipeline, &replicas});
}

Mesh::Impl::~Impl() {
  // An orderly shutdown would wait for peers that are waiting for this rank's next step.
  if (std::uncaught_exceptions() > 0 && alarm.raise({name() + " left with an exception"})) {
    announce(alarm.cause().message);
    watchdog->abort();
  }
  watchdog.reset();
  if (saysFarewell)
    sayFarewell();
}

void Mesh::Impl::sayFarewell() {
  if (alarm.isRaised()) {
    if (pipeline.self == 0 && replicas.self == 0)
      std::this_thread::sleep_for(20 * glance); // The others' time to read what went wrong.
    return;
  }
  try {
    // Replicas report to replica 0, whose ranks then report to rank 0.
    for (const Group *group : {&replicas, &pipeline}) {
      if (group->self != 0)
        return group->mailbox->send(0, Topic::Farewell, "bye");
      for (int member = 1; member < group->size; ++member)
        group->mailbox->receive(member, Topic::Farewell);
    }
  } catch (const std::exception &) {
    return; // This rank's work is done, and one that is not will say so itself.
  }
}

void Mesh::Impl::guard(llvm::function_ref<void()> body) {
  if (failure)
    throw Error(*failure);
  alarm.host = std::this_thread::get_id();
  activity = {};
  try {
    body();
  } catch (...) {
    if (failure)
      throw;
    giveUp();
  }
}

void Mesh::Impl::giveUp() {
  const bool isOwnFault = alarm.raise({describeCurrentException()});
  Alarm::Cause cause = alarm.cause();
  std::string code = "runtime";
  try {
    throw;
  } catch (const Error &error) {
    code = error.code();
  } catch (...) { // NOLINT(bugprone-empty-catch): it is nested below.
  }

  const std::optional<Activity> stuck = watchdog ? watchdog->abort() : std::nullopt;
  const std::string place = (stuck && !isOwnFault ? *stuck : activity).str();
  for (const Group *group : {&pipeline, &replicas})
    if (group->mailbox && !cause.isHearsay && !isOwnFault)
      if (std::optional<std::string> account = group->mailbox->awaitFailure())
        cause = {std::move(*account), /*isHearsay=*/true};
  const std::string message = text("{0} {1}{2}: {3}", name(), isOwnFault ? "failed" : "was stuck",
                                   place.empty() ? "" : " " + place, cause.message);
  announce(cause.isHearsay ? cause.message : message);

  streams->quiesce();
  failure.emplace(code, message);
  std::throw_with_nested(Error(*failure));
}

void Mesh::Impl::announce(const std::string &news) {
  for (const Group *group : {&pipeline, &replicas})
    if (group->mailbox)
      group->mailbox->announceFailure(news);
}

void Mesh::Impl::communicateNow(const Activity &what, std::function<void()> job) {
  activity = what;
  streams->fence();
  communicate(what, std::move(job));
  try {
    streams->drain();
  } catch (...) {
    giveUp(); // Here, before the stack unwinds: the job may refer to its caller's variables.
  }
}

void Mesh::Impl::connect(Group &group, const std::set<int> &peers) {
  // Rising peers on every member make one global order of the pairs, so no two wait for each other.
  for (const int peer : peers)
    if (peer != group.self && group.connected.insert(peer).second)
      communicateNow(Activity::with(group, peer, "connecting"),
                     [&group, peer] { group.transport->connect(peer); });
}

std::string Mesh::Impl::receiveNote(const Activity &from, Topic topic) {
  activity = from;
  return from.group->mailbox->receive(from.peer, topic);
}

std::vector<std::string> Mesh::Impl::exchangeNotes(Group &group, const std::string &note,
                                                   const char *what) {
  std::vector<std::string> notes(group.size, note);
  for (int member = 0; member < group.size; ++member)
    if (member != group.self)
      group.mailbox->send(member, Topic::Setup, note);
  for (int member = 0; member < group.size; ++member)
    if (member != group.self)
      notes[member] = receiveNote(Activity::with(group, member, what), Topic::Setup);
  return notes;
}

std::string Mesh::Impl::name() const {
  return text("rank {0}", pipeline.self) +
         (replicas.size > 1 ? text(" of replica {0}", replicas.self) : "");
}

int Mesh::rank() const { return state->pipeline.self; }
int Mesh::ranks() const { return state->pipeline.size; }
int Mesh::replica() const { return state->replicas.self; }
int Mesh::replicas() const { return state->replicas.size; }
c10::Device Mesh::device() const { return state->device; }

} // namespace schedc

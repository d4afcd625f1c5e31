// The inside of a Mesh: what the rest of the runtime communicates through.
#pragma once

#include "runtime/control/Watchdog.h"
#include "runtime/mesh/Membership.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc {

class Mesh::Impl {
public:
  /// `device` comes from `resolveDevice`, and stands in for that of the options.
  Impl(c10::Device device, const Membership &inPipeline, const Membership &inReplicas,
       const MeshOptions &options);
  ~Impl();
  Impl(const Impl &) = delete;
  Impl &operator=(const Impl &) = delete;

  /// Every public call that involves other ranks runs inside this, with the mesh's device as the
  /// current one. If `body` throws, the other ranks are told, all waiting stops, and the Error says
  /// where this rank was.
  void guard(llvm::function_ref<void()> body);

  // Call the rest within `guard`, unless it says otherwise.

  /// Joins replicas that the trainer keeps in a group of its own, as DDP and FSDP do.
  Group &addReplicas(const Membership &membership);

  /// Appends a job to the group's communication stream, under the watchdog's eye.
  void communicate(Group &group, const Activity &what, Job job) {
    watchdog->expect(group, what);
    group.streams->communicate(std::move(job));
  }
  /// The same for a job outside a program: after all compute so far, and before all that follows.
  void communicateInTurn(Group &group, const Activity &what, Job job);
  /// `Streams::join` and `Streams::drain` for all groups.
  void join();
  void drain();

  /// Connects the pairs that are not yet. Each of `peers` must list this member in turn.
  void connect(Group &group, const std::set<int> &peers);
  std::string receiveNotice(const Activity &from, Mailbox::Topic topic);
  /// The `notice` of rank 0 of replica 0, for everybody.
  std::string takeFromFirst(std::string notice, const char *what);
  /// For each flag, whether any member of `group` has it set. Only hosts take part.
  std::vector<bool> anyOf(Group &group, const std::vector<bool> &flags, const char *what);

  /// Outside `guard`: tells the other ranks to stop waiting, and why.
  void announce(const std::string &news);
  /// Outside `guard`, before something goes that unfinished jobs refer to. Waits for the device. It
  /// cannot throw, so it ends the process if that shows a failure which the trainer has not seen.
  void finish() noexcept;

  /// "rank 2", or "rank 2 of replica 1".
  std::string name() const;

  const c10::Device device;
  /// See `Membership::jobStore`.
  const StorePointer jobStore;
  Alarm alarm;
  /// The two below, and those of `addReplicas`.
  std::list<Group> groups;
  Group &pipeline;
  Group &replicas;
  /// What the host thread is doing.
  Activity activity;

private:
  void enter(Group &group, const Membership &membership);
  void readGroupTimeouts();
  [[noreturn]] void giveUp();
  /// `ownAccount` is used if this is the first cause. `isSeen`: an exception will tell the trainer.
  void shutDown(const std::string &ownAccount, const std::string &code = "runtime",
                bool isSeen = true);

  std::optional<Watchdog> watchdog;
  std::optional<Error> failure;
  /// How many failures the meshes of this process had thrown at this one's latest call.
  int failuresBeforeCall = 0;
};

/// Refuses a number of replicas, a timeout or a count of SMs that makes no sense.
void checkOptions(const MeshOptions &options);

} // namespace schedc

// The inside of a Mesh: what the rest of the runtime communicates through.
#pragma once

#include "runtime/mesh/Watchdog.h"
#include "schedc/Mesh.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc {

class Mesh::Impl {
public:
  Impl(const Backend &backend, const Membership &inPipeline, const Membership &inReplicas,
       const MeshOptions &options);
  ~Impl();
  Impl(const Impl &) = delete;
  Impl &operator=(const Impl &) = delete;

  /// Every public call that involves other ranks runs inside this. If `body` throws, the other
  /// ranks are told, all waiting stops, and the Error says where this rank was.
  void guard(llvm::function_ref<void()> body);

  /// Appends a job to the communication stream, under the watchdog's eye.
  void communicate(const Activity &what, std::function<void()> job) {
    watchdog->expect(what);
    streams->communicate(std::move(job));
  }
  void communicateLazily(const Activity &what, std::function<bool()> hasEnded) {
    watchdog->expect(what);
    streams->communicateLazily(std::move(hasEnded));
  }
  /// The same for one job outside a program: after all compute so far, and waiting for its end.
  void communicateNow(const Activity &what, std::function<void()> job);

  /// Connects the pairs that are not yet. Each of `peers` must list this member in turn.
  void connect(Group &group, const std::set<int> &peers);
  std::string receiveNote(const Activity &from, Mailbox::Topic topic);
  /// Everybody's `note`, in the order of the members.
  std::vector<std::string> exchangeNotes(Group &group, const std::string &note, const char *what);

  /// Tells the other ranks to stop waiting, and why.
  void announce(const std::string &news);

  /// "rank 2", or "rank 2 of replica 1".
  std::string name() const;

  const c10::Device device;
  Alarm alarm;
  const std::unique_ptr<Streams> streams;
  Group pipeline;
  Group replicas;
  /// What the host thread is doing.
  Activity activity;
  /// One of the ranks serves the store, and must be the last to go.
  bool saysFarewell = false;

private:
  [[noreturn]] void giveUp();
  void sayFarewell();

  std::optional<Watchdog> watchdog;
  std::optional<Error> failure;
};

/// Refuses a number of replicas or a timeout that makes no sense.
void checkOptions(const MeshOptions &options);

} // namespace schedc

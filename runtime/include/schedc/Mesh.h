#pragma once

#include "schedc/Error.h"

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

namespace c10d {
class ProcessGroup;
}

namespace schedc {

struct MeshOptions {
  /// Copies of the whole pipeline, each with its own share of the data.
  int replicas = 1;
  /// With no index, it is the current device. `fromEnvironment` goes by `LOCAL_RANK` instead, and
  /// makes its choice the current device.
  c10::Device device = c10::kCPU;
  /// The longest that a rank waits for any one message. It must cover the pipeline's filling. If
  /// a process group's own timeout is shorter, nine tenths of that is the limit.
  std::chrono::duration<double> timeout = std::chrono::minutes(10);
  /// Called now and then, on the thread that is waiting in a step. It may throw to end the step.
  std::function<void()> whileWaiting = {};
  /// The most SMs that a transfer between stages takes under native NCCL, or 0 for NCCL's choice. A
  /// process group keeps its own setting.
  int maxTransferSms = 4;
};

/// One rank's place among pipeline ranks x replicas, with its streams and its connections.
/// Copies refer to the same place. Use it from one thread at a time.
///
/// When a call fails on one rank, it tells the others, and every later call on the mesh throws.
class Mesh {
public:
  /// Joins the processes that torchrun started, or that were given `RANK`, `WORLD_SIZE`,
  /// `MASTER_ADDR` and `MASTER_PORT`: over Gloo on the CPU, and native NCCL on CUDA.
  /// Process `RANK` is pipeline rank `RANK / replicas` of replica `RANK % replicas`.
  static Mesh fromEnvironment(const MeshOptions &options = {});

  /// Uses the trainer's own groups, of any back end. `replicas` is null without data parallelism.
  /// Every member must make its meshes on a group in the same order.
  static Mesh fromProcessGroups(const c10::intrusive_ptr<c10d::ProcessGroup> &pipeline,
                                const c10::intrusive_ptr<c10d::ProcessGroup> &replicas,
                                const MeshOptions &options = {});

  /// On a GPU, a step returns before its work has ended, so a later call may be the one that throws
  /// for it. This waits for that work. Call it before saving a checkpoint.
  void synchronize() const;

  int rank() const;
  int ranks() const;
  int replica() const;
  int replicas() const;
  c10::Device device() const;

  class Impl;
  explicit Mesh(std::shared_ptr<Impl> impl) : state(std::move(impl)) {}
  Impl &impl() const { return *state; }

private:
  std::shared_ptr<Impl> state;
};

/// Calls `body` on a thread for each of `ranks` x `options.replicas` places, on the CPU, joined by
/// a transport with no buffering. Waits for all, and rethrows the exception that came first.
void runOnThreads(int ranks, const MeshOptions &options, const std::function<void(Mesh)> &body);

} // namespace schedc

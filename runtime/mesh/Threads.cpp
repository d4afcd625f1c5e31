#include "runtime/mesh/Threads.h"

#include "compiler/InParallel.h"
#include "runtime/mesh/MeshImpl.h"
#include "runtime/transport/ThreadTransport.h"

#include <ATen/Parallel.h>

namespace schedc {
namespace {

/// One for each member.
std::vector<Membership> makeThreadGroup(int size) {
  const std::vector<std::shared_ptr<Channel>> channels = makeThreadChannels(size);
  const auto ends =
      std::make_shared<std::vector<std::unique_ptr<Transport>>>(makeThreadTransports(size));
  std::vector<Membership> members(size);
  for (int self = 0; self < size; ++self)
    members[self] = {self, size, [end = channels[self]] { return end; },
                     [ends, self](Mailbox &, Alarm &) { return std::move((*ends)[self]); }};
  return members;
}

} // namespace

void forEachPlace(int places, const std::function<void(int)> &body) {
  orThrow(inParallel(places, [&](int place) {
    at::init_num_threads();
    body(place);
  }));
}

void runOnThreads(int ranks, const MeshOptions &options, const std::function<void(Mesh)> &body) {
  constexpr int mostPlaces = 512;
  checkOptions(options);
  if (ranks < 1 || ranks > mostPlaces / options.replicas)
    throwUsage("threads can stand for 1 to {0} ranks in all, not {1} x {2}", mostPlaces, ranks,
               options.replicas);
  if (!options.device.is_cpu())
    throwUsage("ranks on threads run on the CPU: for CUDA, start a process for each rank");

  std::vector<std::vector<Membership>> pipelines(options.replicas);
  std::ranges::generate(pipelines, [&] { return makeThreadGroup(ranks); });
  std::vector<std::vector<Membership>> replicasOf(ranks);
  std::ranges::generate(replicasOf, [&] { return makeThreadGroup(options.replicas); });

  forEachPlace(ranks * options.replicas, [&](int place) {
    const auto [rank, replica] = std::div(place, options.replicas);
    const Mesh mesh(std::make_shared<Mesh::Impl>(c10::kCPU, pipelines[replica][rank],
                                                 replicasOf[rank][replica], options));
    try {
      body(mesh);
    } catch (...) {
      mesh.impl().announce(describeCurrentException()); // No connection closes to tell the others.
      throw;
    }
  });
}

} // namespace schedc

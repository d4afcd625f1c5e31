#include "runtime/mesh/Threads.h"

#include "compiler/InParallel.h"
#include "runtime/mesh/MeshImpl.h"
#include "runtime/transport/ThreadTransport.h"

#include <ATen/Parallel.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

namespace schedc {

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

  // For each axis, its groups; for each group, its members' ends.
  std::array<std::vector<std::vector<std::unique_ptr<Transport>>>, 2> ends;
  std::generate_n(std::back_inserter(ends[0]), options.replicas,
                  [&] { return makeThreadTransports(ranks); });
  std::generate_n(std::back_inserter(ends[1]), ranks,
                  [&] { return makeThreadTransports(options.replicas); });
  const auto store = c10::make_intrusive<c10d::HashStore>();

  forEachPlace(ranks * options.replicas, [&](int place) {
    std::array<Membership, 2> in = membershipsOf(place, ranks, options.replicas, store);
    for (const int axis : {0, 1})
      in[axis].makeTransport = [&, axis](Mailbox &) {
        return std::move(ends[axis][in[1 - axis].self][in[axis].self]);
      };
    const Mesh mesh(std::make_shared<Mesh::Impl>(hostBackend(), in[0], in[1], options));
    try {
      body(mesh);
    } catch (...) {
      mesh.impl().announce(describeCurrentException()); // No connection closes to tell the others.
      throw;
    }
  });
}

} // namespace schedc

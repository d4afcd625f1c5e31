// Joins the processes that torchrun, or the user, started: by their variables, or by their groups.

#include "runtime/mesh/MeshImpl.h"
#include "runtime/transport/ProcessGroupTransport.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace schedc {
namespace {

std::string variable(const char *name) {
  const llvm::StringRef value = std::getenv(name);
  if (value.empty())
    throwUsage("{0} is not set: start each rank with torchrun, or set RANK, WORLD_SIZE, "
               "MASTER_ADDR and MASTER_PORT",
               name);
  return value.str();
}

int numberIn(const char *name, int least, int most) {
  int value = 0;
  if (llvm::StringRef(variable(name)).getAsInteger(10, value) || value < least || value > most)
    throwUsage("{0} is {1}, but must be a number from {2} to {3}", name, quote(variable(name)),
               least, most);
  return value;
}

struct Launch {
  int places = numberIn("WORLD_SIZE", 1, INT32_MAX);
  int place = numberIn("RANK", 0, places - 1);
  std::string host = variable("MASTER_ADDR");
  int port = numberIn("MASTER_PORT", 1, UINT16_MAX);
  /// Under torchrun the store is served by the launcher, and survives restarts of the ranks.
  bool hasLauncherStore = llvm::StringRef(std::getenv("TORCHELASTIC_USE_AGENT_STORE")) == "True";
  std::string attempt = llvm::StringRef(std::getenv("TORCHELASTIC_RESTART_COUNT")).str();

  bool isLoopback() const {
    return host == "localhost" || host == "::1" || host.starts_with("127.");
  }
};

std::array<Membership, 2> meet(const Launch &launch, int replicas,
                               std::chrono::milliseconds timeout, bool overGloo) {
  c10d::TCPStoreOptions where;
  where.port = launch.port;
  where.isServer = launch.place == 0 && !launch.hasLauncherStore;
  where.waitWorkers = false;
  where.timeout = timeout;
  where.multiTenant = true;
  const auto server = c10::make_intrusive<c10d::TCPStore>(launch.host, where);
  const std::string run = "schedc-" + launch.attempt;
  const int64_t generation = server->add(text("{0}/meshes/{1}", run, launch.place), 1);
  const auto store =
      c10::make_intrusive<c10d::PrefixStore>(text("{0}/{1}", run, generation), server);

  std::array<Membership, 2> in =
      membershipsOf(launch.place, launch.places / replicas, replicas, store);
  for (Membership &group : in)
    if (overGloo && group.size > 1)
      group = membershipOf(
          makeGlooGroup(group.store, group.self, group.size, timeout, launch.isLoopback()));
  return in;
}

} // namespace

Mesh Mesh::fromEnvironment(const MeshOptions &options) {
  checkOptions(options);
  const Backend backend = backendFor(options.device);
  const Launch launch;
  if (launch.places % options.replicas != 0)
    throwUsage("WORLD_SIZE is {0}, which {1} replicas do not divide", launch.places,
               options.replicas);

  if (launch.places == 1)
    return Mesh(std::make_shared<Impl>(backend, Membership(), Membership(), options));

  // c10d's own timeouts come a little after ours, so that ours, which says more, is the one seen.
  const auto patience = std::chrono::ceil<std::chrono::milliseconds>(options.timeout + 25 * glance);
  Worker worker;
  auto meeting = worker.post(
      [launch, replicas = options.replicas, patience, overGloo = !backend.makeTransport] {
        return meet(launch, replicas, patience, overGloo);
      });
  std::array<Membership, 2> in;
  try {
    if (meeting.wait_for(options.timeout) != std::future_status::ready)
      throwRuntime("{0}", timeoutMessage(options.timeout));
    in = meeting.get();
  } catch (const std::exception &) {
    throwRuntime("process {0} of {1} could not meet the others at {2}:{3}: {4}", launch.place,
                 launch.places, printable(launch.host), launch.port, describeCurrentException());
  }
  if (backend.makeTransport)
    in[0].makeTransport = in[1].makeTransport = backend.makeTransport;

  const auto impl = std::make_shared<Impl>(backend, in[0], in[1], options);
  impl->saysFarewell = !launch.hasLauncherStore;
  return Mesh(impl);
}

Mesh Mesh::fromProcessGroups(const c10::intrusive_ptr<c10d::ProcessGroup> &pipeline,
                             const c10::intrusive_ptr<c10d::ProcessGroup> &replicas,
                             const MeshOptions &options) {
  if (const int size = replicas ? replicas->getSize() : 1;
      options.replicas != 1 && options.replicas != size)
    throwUsage("the options ask for {0} replicas, but their group has {1}", options.replicas, size);
  const Backend backend = backendFor(options.device);
  return Mesh(std::make_shared<Mesh::Impl>(backend, membershipOf(pipeline, backend.device),
                                           membershipOf(replicas, backend.device), options));
}

} // namespace schedc

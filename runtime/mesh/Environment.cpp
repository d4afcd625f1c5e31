// Joins the processes that torchrun, or the user, started, by their variables.

#include "runtime/control/OwnAddress.h"
#include "runtime/mesh/GlooGroup.h"
#include "runtime/mesh/MeshImpl.h"
#include "runtime/transport/ProcessGroupTransport.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#ifdef SCHEDC_HAS_NCCL
#include "runtime/mesh/NativeNccl.h"

#include <c10/cuda/CUDAStream.h>
#endif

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

/// Makes it the current one, as a launcher's script would.
c10::Device chooseDevice(c10::Device device) {
  if (device.is_cpu())
    return c10::kCPU;
  if (!device.is_cuda())
    throwUsage("ranks on {0} need process groups: call Mesh::fromProcessGroups", device.str());
  for (const char *name : {"LOCAL_RANK", "RANK"})
    if (unsigned rank = 0;
        !device.has_index() && !llvm::StringRef(std::getenv(name)).getAsInteger(10, rank))
      device.set_index(static_cast<c10::DeviceIndex>(rank % countDevices(device.type())));
  device = resolveDevice(device);
  c10::impl::getDeviceGuardImpl(device.type())->setDevice(device);
  return device;
}

std::array<Membership, 2> joinOverNccl([[maybe_unused]] const std::array<Seat, 2> &seats,
                                       [[maybe_unused]] c10::Device device,
                                       [[maybe_unused]] const MeshOptions &options) {
#ifdef SCHEDC_HAS_NCCL
  const auto stream = [device] { return c10::cuda::getCurrentCUDAStream(device.index()).stream(); };
  return nativeMemberships(seats, ncclAddress(), options, {device, stream});
#else
  throwUsage("cannot use CUDA without process groups: this build found no CUDA toolkit. Install "
             "one and build again, or call Mesh::fromProcessGroups");
#endif
}

Membership joinOverGloo(const Seat &seat, const std::string &host, Seconds timeout) {
  Membership membership = membershipAt(seat, host, timeout);
  if (seat.size > 1)
    membership.makeTransport =
        [group = makeGlooGroup(seat, host, c10dTimeoutFor(timeout))](Mailbox &, Alarm &) {
          return makeProcessGroupTransport(group, c10::kCPU, *group);
        };
  return membership;
}

/// Another process may be joining the next mesh while this one drops the last, so a server lives
/// as long as its process.
void keepServing(int port, const StorePointer &server) {
  static std::mutex mutex;
  static auto &servers = *new std::map<int, StorePointer>;
  const std::scoped_lock lock(mutex);
  servers.try_emplace(port, server);
}

std::array<Membership, 2> meet(const Launch &launch, c10::Device device,
                               const MeshOptions &options) {
  c10d::TCPStoreOptions where;
  where.port = launch.port;
  where.isServer = launch.place == 0 && !launch.hasLauncherStore;
  where.waitWorkers = false;
  where.timeout = c10dTimeoutFor(options.timeout);
  where.multiTenant = true;
  const auto server = c10::make_intrusive<c10d::TCPStore>(launch.host, where);
  if (where.isServer)
    keepServing(launch.port, server);
  const std::string run = "schedc-" + launch.attempt;
  const int64_t generation = server->add(text("{0}/meshes/{1}", run, launch.place), 1);
  const auto store =
      c10::make_intrusive<c10d::PrefixStore>(text("{0}/{1}", run, generation), server);

  const std::array<Seat, 2> seats =
      seatsOf(launch.place, launch.places / options.replicas, options.replicas, store);
  if (!device.is_cpu())
    return joinOverNccl(seats, device, options);
  const bool staysOnLoopback = launch.isLoopback() && !std::getenv("GLOO_SOCKET_IFNAME");
  const std::string host = staysOnLoopback ? "127.0.0.1" : glooAddress();
  return {joinOverGloo(seats[0], host, options.timeout),
          joinOverGloo(seats[1], host, options.timeout)};
}

} // namespace

Mesh Mesh::fromEnvironment(const MeshOptions &options) {
  checkOptions(options);
  const c10::Device device = chooseDevice(options.device);
  const Launch launch;
  if (launch.places % options.replicas != 0)
    throwUsage("WORLD_SIZE is {0}, which {1} replicas do not divide", launch.places,
               options.replicas);

  if (launch.places == 1)
    return Mesh(std::make_shared<Impl>(device, Membership(), Membership(), options));

  std::array<Membership, 2> in;
  try {
    in = Alarm(options.timeout, {}).await(Worker().post([=] {
      return meet(launch, device, options);
    }));
  } catch (const std::exception &) {
    throwRuntime("process {0} of {1} could not meet the others at {2}:{3}: {4}", launch.place,
                 launch.places, printable(launch.host), launch.port, describeCurrentException());
  }
  const auto impl = std::make_shared<Impl>(device, in[0], in[1], options);
  // This process may serve the store, which the others have needed until now.
  impl->guard([&] {
    for (Group *group : {&impl->replicas, &impl->pipeline})
      if (group->size > 1)
        impl->anyOf(*group, {}, "connecting");
  });
  return Mesh(impl);
}

} // namespace schedc

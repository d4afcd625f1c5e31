#include "tests/runtime/Launch.h"

#include <arpa/inet.h>

namespace schedc::test {

int freePort() {
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t length = sizeof address;
  auto *generic = reinterpret_cast<sockaddr *>(&address);
  // The probe stays bound, so that the port goes to nobody else. As it does not listen, a server
  // that names the port can still have it.
  constexpr int yes = 1;
  if (setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      bind(probe, generic, length) != 0 || getsockname(probe, generic, &length) != 0)
    throw std::runtime_error("no port is free on loopback");
  return ntohs(address.sin_port);
}

std::list<Process> startRanks(int places, const std::function<Words(int)> &command,
                              const Environment &added) {
  Environment variables = added;
  variables.insert({{"WORLD_SIZE", std::to_string(places)},
                    {"MASTER_ADDR", "127.0.0.1"},
                    {"MASTER_PORT", std::to_string(freePort())},
                    {"OMP_NUM_THREADS", "1"},
                    {"NCCL_SOCKET_IFNAME", "lo"},
                    {"NCCL_NET", "Socket"}});
  std::list<Process> ranks;
  for (int place = 0; place < places; ++place) {
    variables["RANK"] = std::to_string(place);
    // As separate hosts, ranks may share a GPU.
    variables["NCCL_HOSTID"] = "rank-" + std::to_string(place);
    ranks.emplace_back(command(place), variables);
  }
  return ranks;
}

} // namespace schedc::test

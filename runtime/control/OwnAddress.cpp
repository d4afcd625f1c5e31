#include "runtime/control/OwnAddress.h"

#include "runtime/Errors.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

namespace schedc {
namespace {

/// Empty for an address that no other host could use.
std::string numericAddressOf(const sockaddr *address) {
  std::array<char, NI_MAXHOST> host{};
  if (address && (address->sa_family == AF_INET || address->sa_family == AF_INET6))
    getnameinfo(address, sizeof(sockaddr_storage), host.data(), host.size(), nullptr, 0,
                NI_NUMERICHOST);
  const bool isLinkLocal = llvm::StringRef(host.data()).contains('%');
  return isLinkLocal ? "" : host.data();
}

/// `pattern` is in NCCL's syntax: prefixes with commas between them, after `^` for all others and
/// after `=` for whole names.
bool matchesInterface(llvm::StringRef pattern, llvm::StringRef name) {
  const bool isNegated = pattern.consume_front("^");
  const bool isExact = pattern.consume_front("=");
  return isNegated != llvm::any_of(llvm::split(pattern, ','), [&](llvm::StringRef part) {
           return isExact ? name == part : name.starts_with(part);
         });
}

/// Empty if no interface matches. The system lists IPv4 addresses first.
std::string addressOfInterface(llvm::StringRef pattern) {
  ifaddrs *first = nullptr;
  getifaddrs(&first);
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs *)> owner(first, freeifaddrs);
  for (const ifaddrs *entry = first; entry; entry = entry->ifa_next)
    if ((entry->ifa_flags & IFF_UP) != 0 && matchesInterface(pattern, entry->ifa_name))
      if (std::string address = numericAddressOf(entry->ifa_addr); !address.empty())
        return address;
  return "";
}

std::string addressOfHostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  addrinfo *first = nullptr;
  if (getaddrinfo(name.data(), nullptr, nullptr, &first) != 0)
    return "";
  const std::unique_ptr<addrinfo, void (*)(addrinfo *)> owner(first, freeaddrinfo);
  for (const addrinfo *entry = first; entry; entry = entry->ai_next)
    if (std::string address = numericAddressOf(entry->ai_addr); !address.empty())
      return address;
  return "";
}

/// Empty if `variable` is not set.
std::string addressNamedBy(const char *variable, const char *patternPrefix) {
  const llvm::StringRef value = std::getenv(variable);
  std::string address = value.empty() ? "" : addressOfInterface(patternPrefix + value.str());
  if (address.empty() && !value.empty())
    throwUsage("{0} is {1}, but no such interface is up with an address", variable, quote(value));
  return address;
}

constexpr const char *loopbackAddress = "127.0.0.1";

} // namespace

std::string glooAddress() {
  std::string address = addressNamedBy("GLOO_SOCKET_IFNAME", "=");
  if (address.empty())
    address = addressOfHostName();
  return address.empty() ? loopbackAddress : address;
}

std::string ncclAddress() {
  std::string address = addressNamedBy("NCCL_SOCKET_IFNAME", "");
  for (const char *pattern : {"ib", "^docker,lo,virbr", "docker"})
    if (address.empty())
      address = addressOfInterface(pattern);
  return address.empty() ? loopbackAddress : address;
}

} // namespace schedc

// A member connects to each peer that it sends to, and a connection carries notices one way.

#include "runtime/Errors.h"
#include "runtime/control/Channel.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Errno.h"

#include <cstring>
#include <list>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <random>
#include <sstream>
#include <sys/eventfd.h>
#include <unistd.h>

namespace schedc {
namespace {

using llvm::sys::RetryAfterSignal;

class Descriptor {
public:
  explicit Descriptor(int number) : number(number) {
    if (number < 0)
      throwRuntime("cannot open a socket: {0}", llvm::sys::StrError());
  }
  ~Descriptor() { close(number); }
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;

  const int number;
};

struct Endpoint {
  std::string host;
  std::string port = "0";
  /// Known only to those who can read the job's store, so that a stray connection is ignored.
  uint64_t key = 0;

  /// A new socket, after `start` (bind or connect) has been called on it.
  std::unique_ptr<Descriptor> open(int (*start)(int, const sockaddr *, socklen_t)) const {
    addrinfo hints{};
    hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
    addrinfo *found = nullptr;
    if (const int status = getaddrinfo(host.c_str(), port.c_str(), &hints, &found))
      throwRuntime("cannot use the address {0}: {1}", quote(host), gai_strerror(status));
    const std::unique_ptr<addrinfo, void (*)(addrinfo *)> address(found, freeaddrinfo);
    auto opened =
        std::make_unique<Descriptor>(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    constexpr int yes = 1;
    setsockopt(opened->number, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    if (RetryAfterSignal(-1, start, opened->number, found->ai_addr, found->ai_addrlen) != 0)
      throwRuntime("{0}, port {1}: {2}", host, port, llvm::sys::StrError());
    return opened;
  }
};

std::string portOf(const Descriptor &listener) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  auto *generic = reinterpret_cast<sockaddr *>(&address);
  std::array<char, NI_MAXSERV> port{};
  getsockname(listener.number, generic, &length);
  getnameinfo(generic, length, nullptr, 0, port.data(), port.size(), NI_NUMERICSERV);
  return port.data();
}

/// What stands before each notice.
struct Frame {
  uint64_t key;
  int32_t from;
  uint32_t length;
};

class TcpChannel final : public Channel {
public:
  TcpChannel(int self, int size, const std::string &host)
      : self(self), listener(Endpoint{host}.open(bind)),
        own{host, portOf(*listener), std::uniform_int_distribution<uint64_t>()(entropy)},
        outgoing(size) {
    listen(listener->number, SOMAXCONN);
  }

  void tradeEndpoints(c10d::Store &store, std::chrono::milliseconds timeout) {
    // A store can outlive a mesh, so each member's n-th channel on it uses keys of its own.
    const int64_t generation = store.add(text("schedc/channels/{0}", self), 1);
    std::vector<std::string> names(outgoing.size());
    for (auto &&[member, name] : llvm::enumerate(names))
      name = text("schedc/channel-{0}/{1}", generation, member);
    store.set(names[self], text("{0} {1} {2}", own.host, own.port, own.key));
    store.wait(names, timeout);
    for (const std::vector<uint8_t> &bytes : store.multiGet(names)) {
      Endpoint &peer = peers.emplace_back();
      std::istringstream({bytes.begin(), bytes.end()}) >> peer.host >> peer.port >> peer.key;
    }
  }

  void send(int peer, const std::string &bytes) override {
    if (!outgoing[peer])
      outgoing[peer] = peers[peer].open(connect);
    const Frame frame{peers[peer].key, self, static_cast<uint32_t>(bytes.size())};
    const std::string whole =
        std::string(reinterpret_cast<const char *>(&frame), sizeof frame) + bytes;
    for (std::string_view rest = whole; !rest.empty();) {
      const ssize_t sent = RetryAfterSignal(-1, ::send, outgoing[peer]->number, rest.data(),
                                            rest.size(), MSG_NOSIGNAL);
      if (sent < 0)
        return;
      rest.remove_prefix(sent);
    }
  }

  std::optional<Arrival> receive() override {
    while (arrivals.empty()) {
      std::vector<pollfd> waits = {{stop.number, POLLIN, 0}, {listener->number, POLLIN, 0}};
      for (const Incoming &connection : incoming)
        waits.push_back({connection.socket.number, POLLIN, 0});
      RetryAfterSignal(-1, poll, waits.data(), waits.size(), /*timeout=*/-1);
      if (waits[0].revents != 0)
        return std::nullopt;
      auto wait = waits.begin() + 2;
      incoming.remove_if(
          [&](Incoming &connection) { return (wait++)->revents != 0 && !read(connection); });
      if (waits[1].revents != 0)
        incoming.emplace_back(accept4(listener->number, nullptr, nullptr, SOCK_CLOEXEC));
    }
    Arrival arrival = std::move(arrivals.front());
    arrivals.pop_front();
    return arrival;
  }

  void stopReceiving() override { eventfd_write(stop.number, 1); }

private:
  struct Incoming {
    explicit Incoming(int number) : socket(number) {}

    Descriptor socket;
    std::string unread;
    std::optional<int> from;
  };

  /// Returns whether the connection goes on.
  bool read(Incoming &connection) {
    std::array<char, 1 << 16> chunk;
    const ssize_t count =
        RetryAfterSignal(-1, ::read, connection.socket.number, chunk.data(), chunk.size());
    if (count <= 0) {
      if (connection.from)
        arrivals.push_back({*connection.from, std::nullopt});
      return false;
    }
    std::string &unread = connection.unread.append(chunk.data(), count);
    for (Frame frame{}; unread.size() >= sizeof frame;
         unread.erase(0, sizeof frame + frame.length)) {
      std::memcpy(&frame, unread.data(), sizeof frame);
      if (frame.key != own.key)
        return false;
      if (unread.size() < sizeof frame + frame.length)
        break;
      connection.from = frame.from;
      arrivals.push_back({frame.from, unread.substr(sizeof frame, frame.length)});
    }
    return true;
  }

  const int self;
  const std::unique_ptr<Descriptor> listener;
  const Descriptor stop{eventfd(0, EFD_CLOEXEC)};
  std::random_device entropy;
  const Endpoint own;
  std::vector<Endpoint> peers;
  std::vector<std::unique_ptr<Descriptor>> outgoing;

  // The receiving thread's.
  std::list<Incoming> incoming;
  std::list<Arrival> arrivals;
};

} // namespace

std::shared_ptr<Channel> openTcpChannel(c10d::Store &store, int self, int size,
                                        const std::string &host,
                                        std::chrono::milliseconds timeout) {
  const auto channel = std::make_shared<TcpChannel>(self, size, host);
  channel->tradeEndpoints(store, timeout);
  return channel;
}

} // namespace schedc

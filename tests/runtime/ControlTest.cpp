// What ranks tell each other outside the program, and how much that asks of any store.

#include "runtime/control/OwnAddress.h"
#include "runtime/mesh/GlooGroup.h"
#include "runtime/mesh/Threads.h"
#include "tests/runtime/conformance/Conformance.h"

#include "llvm/ADT/ScopeExit.h"

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <barrier>

namespace schedc::test {
namespace {

using Topic = Mailbox::Topic;
using Value = std::vector<uint8_t>;
using Keys = std::vector<std::string>;

struct CountingStore final : c10d::HashStore {
  template <typename Call> auto counted(Call call) {
    ++requests;
    return call();
  }

  void set(const std::string &key, const Value &value) override {
    counted([&] { HashStore::set(key, value); });
  }
  Value get(const std::string &key) override {
    return counted([&] { return HashStore::get(key); });
  }
  int64_t add(const std::string &key, int64_t value) override {
    return counted([&] { return HashStore::add(key, value); });
  }
  bool check(const Keys &keys) override {
    return counted([&] { return HashStore::check(keys); });
  }
  void wait(const Keys &keys, const std::chrono::milliseconds &timeout) override {
    counted([&] { HashStore::wait(keys, timeout); });
  }

  std::atomic<int> requests = 0;
};

struct CountingChannel final : Channel {
  explicit CountingChannel(std::shared_ptr<Channel> real) : real(std::move(real)) {}

  void send(int peer, const std::string &bytes) override {
    ++sent;
    real->send(peer, bytes);
  }
  std::optional<Arrival> receive() override { return real->receive(); }
  void stopReceiving() override { real->stopReceiving(); }

  const std::shared_ptr<Channel> real;
  std::atomic<int> sent = 0;
};

TEST(Mailbox, ABroadcastTakesTwoNoticesAtMostFromAnyMember) {
  for (const int members : {2, 200}) {
    const std::vector<std::shared_ptr<Channel>> channels = makeThreadChannels(members);
    std::barrier together(members);
    forEachPlace(members, [&](int self) {
      Alarm alarm(Seconds(60), {});
      const auto channel = std::make_shared<CountingChannel>(channels[self]);
      Mailbox mailbox(channel, self, members, alarm);
      mailbox.flush();
      channel->sent = 0;
      together.arrive_and_wait();
      const int origin = members / 2;
      if (self == origin)
        mailbox.broadcast(Topic::Step, "go");
      else
        EXPECT_EQ(mailbox.receive(origin, Topic::Step), "go");
      mailbox.flush();
      EXPECT_LE(channel->sent, self == origin ? 2 : 1);
    });
  }
}

TEST(TcpChannel, CarriesLongNoticesAndIgnoresStrangers) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  const std::string longNotice(3'000'000, 'x');
  forEachPlace(2, [&](int self) {
    const auto open = [&](c10d::Store &in, int member, int size) {
      return openTcpChannel(in, member, size, "127.0.0.1", std::chrono::minutes(1));
    };
    std::shared_ptr<Channel> channel = open(*store, self, 2);
    if (self == 1) {
      // It has the address of member 0, with another key.
      c10d::HashStore elsewhere;
      Value address = store->get("schedc/channel-1/0");
      address.pop_back();
      elsewhere.set("schedc/channel-1/0", address);
      open(elsewhere, 1, 2)->send(0, "from a stranger");
      channel->send(0, longNotice);
      channel->send(0, "");
      return;
    }
    const auto next = [&] { return channel->receive().value_or(Channel::Arrival{0, "stopped"}); };
    EXPECT_TRUE(next().bytes == longNotice);
    EXPECT_EQ(next().bytes, "");
    EXPECT_EQ(next().bytes, std::nullopt);
  });
}

TEST(Mailbox, AVoteReachesEveryMember) {
  for (const int members : {2, 3, 7, 8}) {
    const std::vector<std::shared_ptr<Channel>> channels = makeThreadChannels(members);
    forEachPlace(members, [&](int self) {
      Alarm alarm(Seconds(60), {});
      std::vector<bool> own(members + 1);
      own[self] = true;
      std::vector<bool> expected(members + 1, true);
      expected.back() = false;
      EXPECT_EQ(Mailbox(channels[self], self, members, alarm).anyOf(own), expected);
    });
  }
}

void runOnGloo(int ranks, const StorePointer &store, std::chrono::milliseconds groupTimeout,
               const RankBody &body) {
  forEachPlace(ranks, [&](int rank) {
    const auto group = makeGlooGroup({rank, ranks, store}, "127.0.0.1", std::chrono::minutes(1));
    const Mesh mesh = Mesh::fromProcessGroups(group, nullptr);
    group->setTimeout(groupTimeout);
    body(mesh);
  });
}

TEST(Control, NothingAsksTheJobsStoreOnceTheMeshIsMade) {
  const auto store = c10::make_intrusive<CountingStore>();
  runOnGloo(3, store, std::chrono::minutes(1), [&](const Mesh &mesh) {
    const int before = store->requests;
    Twins twins(mesh, compile("1f1b", 3, 3), "tied");
    for (const int length : {4, 6, 4}) {
      if (mesh.rank() == 0)
        std::this_thread::sleep_for(2 * stallThreshold);
      twins.step(twins.model.batch({.rows = 3, .length = length}));
    }
    EXPECT_GT(before, 0);
    EXPECT_EQ(store->requests, before);
  });
}

TEST(Control, ARankThatWaitsForOneThatHasLeftDoesNotWaitOutTheTimeout) {
  runOnGloo(
      2, c10::make_intrusive<c10d::HashStore>(), std::chrono::minutes(1), [](const Mesh &mesh) {
        Twins twins(mesh, compile("1f1b", 2, 2), "mlp");
        if (mesh.rank() == 1) {
          EXPECT_THAT(failureOf([&] { twins.pipeline.step({}); }),
                      testing::ContainsRegex("starting a step with rank 0.*connection was closed"));
        }
      });
}

TEST(Control, OurDiagnosisComesBeforeGloosOwnTimeout) {
  constexpr std::chrono::seconds timeout{3};
  runOnGloo(2, c10::make_intrusive<c10d::HashStore>(), timeout, [=](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 1), "mlp");
    if (mesh.rank() == 1)
      std::this_thread::sleep_for(timeout + Seconds(1));
    EXPECT_THAT(failureOf([&] { twins.pipeline.step(twins.model.batch({.rows = 1})); }),
                testing::ContainsRegex("rank 0 was stuck in 0SEND_F0 .* to rank 1: timed out just "
                                       "ahead of the process group's own timeout of 3 s"));
  });
}

TEST(OwnAddress, FollowsNcclsSyntax) {
  constexpr const char *variable = "NCCL_SOCKET_IFNAME";
  const std::string before = llvm::StringRef(std::getenv(variable)).str();
  const auto restore = llvm::make_scope_exit([&] { setenv(variable, before.c_str(), 1); });
  const auto addressWith = [](const char *value) {
    setenv(variable, value, 1);
    return ncclAddress();
  };
  for (const char *value : {"lo", "=lo", "nothing,lo"})
    EXPECT_EQ(addressWith(value), "127.0.0.1") << value;
  EXPECT_THAT(failureOf([&] { addressWith("=l"); }),
              testing::HasSubstr("NCCL_SOCKET_IFNAME is '=l', but no such interface"));
}

} // namespace
} // namespace schedc::test

#include "runtime/transport/ThreadTransport.h"

#include "runtime/Errors.h"

#include <ATen/ops/empty_like.h>

#include <condition_variable>
#include <cstring>
#include <mutex>

namespace schedc {
namespace {

/// What a member is waiting to do. It does one thing at a time, so one offer each is enough.
struct Offer {
  const at::Tensor *bytes = nullptr;
  int peer = 0;
  bool isSend = false;
  /// The peer is copying, so the offer can no longer be withdrawn.
  bool isTaken = false;
  bool isAborted = false;
  std::condition_variable changed;
};

struct Switchboard {
  explicit Switchboard(int members) : offers(members) {}

  std::mutex mutex;
  std::vector<Offer> offers;
};

class ThreadTransport final : public Transport {
public:
  ThreadTransport(std::shared_ptr<Switchboard> board, int self)
      : board(std::move(board)), self(self), members(static_cast<int>(this->board->offers.size())) {
  }

  void send(const at::Tensor &bytes, int peer) override { meet(bytes, peer, /*isSend=*/true); }
  void receive(const at::Tensor &bytes, int peer) override { meet(bytes, peer, /*isSend=*/false); }

  Job allReduce(const at::Tensor &values) override {
    return [this, values] {
      sumAt(0, values, values);
      broadcast(0, values);
    };
  }

  Job allGather(const at::Tensor &whole, const at::Tensor &part) override {
    return [this, whole, part] {
      shareOf(whole, self).copy_(part);
      for (int member = 0; member < members; ++member)
        broadcast(member, shareOf(whole, member));
    };
  }

  Job reduceScatter(const at::Tensor &part, const at::Tensor &whole) override {
    return [this, part, whole] {
      for (int member = 0; member < members; ++member)
        sumAt(member, part, shareOf(whole, member));
    };
  }

  void abort() override {
    const std::lock_guard lock(board->mutex);
    board->offers[self].isAborted = true;
    board->offers[self].changed.notify_one();
  }

private:
  /// Whoever comes second does the copy.
  void meet(const at::Tensor &bytes, int peer, bool isSend) {
    std::unique_lock lock(board->mutex);
    Offer &mine = board->offers[self];
    Offer &theirs = board->offers[peer];
    if (theirs.bytes && theirs.peer == self && theirs.isSend != isSend) {
      const at::Tensor &from = isSend ? bytes : *theirs.bytes;
      const at::Tensor &to = isSend ? *theirs.bytes : bytes;
      if (from.nbytes() != to.nbytes())
        throwRuntime("a message of {0} bytes met a receive of {1}", from.nbytes(), to.nbytes());
      theirs.isTaken = true;
      lock.unlock();
      if (from.nbytes() > 0)
        std::memcpy(to.data_ptr(), from.const_data_ptr(), from.nbytes());
      lock.lock();
      theirs.bytes = nullptr;
      theirs.isTaken = false;
      lock.unlock();
      theirs.changed.notify_one();
      return;
    }
    mine.bytes = &bytes;
    mine.peer = peer;
    mine.isSend = isSend;
    mine.changed.wait(lock, [&] { return !mine.bytes || (mine.isAborted && !mine.isTaken); });
    if (std::exchange(mine.bytes, nullptr))
      throwRuntime("the transfer was aborted");
  }

  at::Tensor shareOf(const at::Tensor &whole, int member) const {
    return whole.view({members, -1})[member];
  }

  void sumAt(int root, const at::Tensor &sum, const at::Tensor &term) {
    if (self != root)
      return send(term, root);
    sum.copy_(term);
    const at::Tensor other = at::empty_like(term);
    for (int member = 0; member < members; ++member) {
      if (member != root) {
        receive(other, member);
        sum.add_(other);
      }
    }
  }

  void broadcast(int root, const at::Tensor &values) {
    if (self != root)
      return receive(values, root);
    for (int member = 0; member < members; ++member)
      if (member != root)
        send(values, member);
  }

  const std::shared_ptr<Switchboard> board;
  const int self;
  const int members;
};

} // namespace

std::vector<std::unique_ptr<Transport>> makeThreadTransports(int members) {
  const auto board = std::make_shared<Switchboard>(members);
  std::vector<std::unique_ptr<Transport>> ends(members);
  for (int member = 0; member < members; ++member)
    ends[member] = std::make_unique<ThreadTransport>(board, member);
  return ends;
}

} // namespace schedc

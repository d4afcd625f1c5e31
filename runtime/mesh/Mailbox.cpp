#include "runtime/mesh/Mailbox.h"

namespace schedc {
namespace {

constexpr const char *failureKey = "failure";

std::vector<uint8_t> bytesOf(const std::string &message) {
  return {message.begin(), message.end()};
}

/// A store that has gone has no news.
std::optional<std::string> newsFrom(std::future<std::optional<std::string>> &answer) {
  try {
    return answer.get();
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

} // namespace

Mailbox::Mailbox(c10::intrusive_ptr<c10d::Store> store, int self, int size, Alarm &alarm)
    : self(self), size(size), alarm(alarm),
      remote(std::make_shared<Remote>(Remote{std::move(store), ""})) {
  // A store can outlive a mesh, so each member's n-th mailbox on it uses keys of its own.
  worker.post([remote = remote, self] {
    remote->prefix = text("schedc/{0}/", remote->store->add(text("schedc/mailboxes/{0}", self), 1));
  });
}

std::string Mailbox::nextKey(int from, int to, Topic topic) {
  const std::lock_guard lock(mutex);
  return text("{0}>{1}/{2}/{3}", from, to, static_cast<int>(topic), counts[{from, to, topic}]++);
}

std::future<std::optional<std::string>> Mailbox::fetch(std::string key) {
  return worker.post([remote = remote, key = std::move(key)]() -> std::optional<std::string> {
    if (!remote->store->check({remote->prefix + key}))
      return std::nullopt;
    const std::vector<uint8_t> bytes = remote->store->get(remote->prefix + key);
    return std::string(bytes.begin(), bytes.end());
  });
}

void Mailbox::send(int peer, Topic topic, std::string message) {
  worker.post([remote = remote, key = nextKey(self, peer, topic), message = std::move(message)] {
    remote->store->set(remote->prefix + key, bytesOf(message));
  });
}

std::string Mailbox::receive(int peer, Topic topic) {
  const std::string key = nextKey(peer, self, topic);
  Seconds nextGlance = glance;
  std::future<std::optional<std::string>> answer;
  for (Backoff backoff;; backoff.pause()) {
    if (!answer.valid())
      answer = fetch(key);
    if (answer.wait_for(glance) == std::future_status::ready) {
      if (std::optional<std::string> message = answer.get()) {
        worker.post([remote = remote, key] { remote->store->deleteKey(remote->prefix + key); });
        return std::move(*message);
      }
    }
    if (backoff.waited() < nextGlance)
      continue;
    nextGlance = backoff.waited() + glance;
    listenForFailure();
    alarm.checkWhileWaiting();
    if (backoff.waited() > alarm.timeout)
      throwRuntime("{0}", timeoutMessage(alarm.timeout));
  }
}

void Mailbox::announceFailure(const std::string &message) {
  worker.post([remote = remote, message] {
    remote->store->compareSet(remote->prefix + failureKey, {}, bytesOf(message));
  });
}

void Mailbox::listenForFailure() {
  const std::lock_guard lock(mutex);
  if (news.valid() && news.wait_for(Seconds(0)) != std::future_status::ready)
    return;
  if (news.valid())
    if (std::optional<std::string> message = newsFrom(news))
      alarm.raise({std::move(*message), /*isHearsay=*/true});
  news = fetch(failureKey);
}

std::optional<std::string> Mailbox::awaitFailure() {
  constexpr Seconds moment = 10 * glance;
  for (Backoff backoff; backoff.waited() < moment; backoff.pause()) {
    std::future<std::optional<std::string>> answer = fetch(failureKey);
    if (answer.wait_for(moment) == std::future_status::ready)
      if (std::optional<std::string> account = newsFrom(answer))
        return account;
  }
  return std::nullopt;
}

} // namespace schedc

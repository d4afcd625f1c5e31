// The core's rules for what the tuner searches: a chain of stages, with F, B, I and W alone.
#pragma once

#include "compiler/Needs.h"

namespace schedc::chain {

/// F; B or I; and W.
inline constexpr int roleCount = roleOf(Pass::Weight) + 1;

/// The message that `action` takes from another rank, or gives to one, if it has such.
inline std::optional<Message> receivedBy(const Shape &shape, Action action) {
  std::optional<Message> only;
  shape.forEachReceived(action, [&](Message message) { only = message; });
  return only;
}
inline std::optional<Message> sentBy(const Shape &shape, Action action) {
  std::optional<Message> only;
  shape.forEachSent(action, [&](Message message) { only = message; });
  return only;
}

template <typename Visit> void forEachNeed(const Shape &shape, Action action, Visit visit) {
  schedc::forEachNeed(
      shape, action, [](Action other) { return !needsVersion2(other.pass); }, visit);
}

} // namespace schedc::chain

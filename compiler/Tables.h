// A value for each action, or for each message, of a shape.
#pragma once

#include "compiler/Prefetch.h"
#include "compiler/Shape.h"

namespace schedc {

/// B and I share an entry. A role takes memory only once one of its entries may be written, so a
/// schedule pays nothing for the verbs that it does not use.
template <typename T> class ActionTable {
public:
  ActionTable(const Shape &shape, T initial)
      : microbatches(shape.microbatches), size(microbatches * shape.stages()),
        initial(std::move(initial)) {}

  T &operator[](Action action) {
    std::vector<T> &entries = roles[roleOf(action.pass)];
    if (entries.empty()) [[unlikely]]
      entries.assign(size, initial);
    T &entry = entries[action.stage * microbatches + action.microbatch];
    prefetchAfter(&entry);
    return entry;
  }

  const T &operator[](Action action) const {
    const std::vector<T> &entries = roles[roleOf(action.pass)];
    if (entries.empty())
      return initial;
    const T &entry = entries[action.stage * microbatches + action.microbatch];
    prefetchAfter(&entry);
    return entry;
  }

private:
  size_t microbatches;
  size_t size;
  T initial;
  std::array<std::vector<T>, roleCount> roles;
};

/// It refers to `shape`.
template <typename T> class MessageTable {
public:
  MessageTable(const Shape &shape, T initial)
      : shape(shape), entries(size_t{2} * shape.edges() * shape.microbatches, initial) {}

  T &operator[](Message message) { return entries[indexOf(message)]; }
  const T &operator[](Message message) const { return entries[indexOf(message)]; }

private:
  size_t indexOf(Message message) const {
    const int edge = shape.edgeOf(message);
    assert(edge != none && "a message travels on no edge");
    const size_t way = size_t{2} * edge + (message.isGradient() ? 1 : 0);
    const size_t index = way * shape.microbatches + message.producer.microbatch;
    prefetchAfter(&entries[index]);
    return index;
  }

  const Shape &shape;
  std::vector<T> entries;
};

} // namespace schedc

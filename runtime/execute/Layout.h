// How several tensors lie in one message.
#pragma once

#include "runtime/mesh/Streams.h"
#include "schedc/Batch.h"

namespace schedc {

class Layout {
public:
  Layout() = default;
  explicit Layout(const Tensors &tensors, std::string note = "");
  bool operator==(const Layout &) const = default;

  /// For the mailbox.
  std::string encode() const;
  static Layout decode(const std::string &encoded);
  /// "Float[4, 16] with gradient, Long[4]".
  std::string str() const;

  /// Never 0: a message with nothing in it still keeps its place in the order.
  int64_t bytes() const;
  bool needsGradient(size_t index) const { return fields[index].needsGradient; }
  /// The layout of what comes back: a gradient for each tensor that needs one.
  Layout gradients() const;

  /// Both copy on the compute stream, so that no tensor but `buffer` is ever shared between
  /// streams.
  void pack(const Tensors &tensors, const at::Tensor &buffer, Streams &streams) const;
  Tensors unpack(const at::Tensor &buffer, Streams &streams) const;

  /// What the stage had to say about the tensors.
  std::string note;

private:
  struct Field {
    /// `Undefined` for an undefined tensor.
    at::ScalarType type;
    bool needsGradient;
    at::DimVector sizes;

    bool operator==(const Field &) const = default;
    int64_t bytes() const;
    /// With the padding that keeps the next field aligned.
    int64_t stride() const;
  };

  c10::SmallVector<Field, 2> fields;
};

} // namespace schedc

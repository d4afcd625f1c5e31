// How several tensors lie in one message.
#pragma once

#include "runtime/mesh/Streams.h"
#include "schedc/Batch.h"

namespace schedc {

/// `bytes` rounded up so that a tensor of any type may follow them.
int64_t padded(int64_t bytes);

class Layout {
public:
  Layout() = default;
  explicit Layout(const Tensors &tensors, std::string note = "");

  /// Whether the two differ in their memory formats at most.
  bool hasShapesOf(const Layout &other) const;

  /// For the mailbox.
  std::string encode() const;
  static Layout decode(const std::string &encoded);
  /// "Float[4, 16] with gradient, Long[4]".
  std::string str() const;

  /// Never 0: a message with nothing in it still keeps its place in the order.
  int64_t bytes() const;
  /// The end of the last tensor, without the padding after it.
  int64_t usedBytes() const;
  size_t count() const { return fields.size(); }
  bool needsGradient(size_t index) const { return fields[index].needsGradient; }
  /// The layout of what comes back: a gradient for each tensor that needs one.
  Layout gradients() const;

  /// Both copy on the compute stream, so that no tensor but `buffer` is ever shared between
  /// streams. `tensors` may be in any memory format, and come out in the layout's. One that is
  /// undefined travels as zeros.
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
    /// The memory format: the tensor's own order of dimensions, with no gaps.
    at::DimVector strides;

    int64_t bytes() const;
    /// With the padding that keeps the next field aligned.
    int64_t paddedBytes() const;
    at::Tensor allocateBeside(const at::Tensor &buffer) const;
  };

  c10::SmallVector<Field, 2> fields;
};

} // namespace schedc

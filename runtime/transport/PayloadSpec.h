// How several tensors lie in one message.
#pragma once

#include "schedc/Batch.h"

#include <ATen/core/Tensor.h>

namespace schedc {

/// `bytes` rounded up so that a tensor of any type may follow them.
int64_t padded(int64_t bytes);

class PayloadSpec {
public:
  PayloadSpec() = default;
  explicit PayloadSpec(const Tensors &tensors, std::string note = "");

  /// Whether the two differ in their memory formats at most.
  bool hasShapesOf(const PayloadSpec &other) const;

  /// For the mailbox.
  std::string encode() const;
  static PayloadSpec decode(const std::string &encoded);
  /// "Float[4, 16] with gradient, Long[4]".
  std::string str() const;

  /// Never 0: a message with nothing in it still keeps its place in the order.
  int64_t bytes() const;
  /// The end of the last tensor, without the padding after it.
  int64_t usedBytes() const;
  size_t count() const { return fields.size(); }
  bool needsGradient(size_t index) const { return fields[index].needsGradient; }
  /// The spec of what comes back: a gradient for each tensor that needs one.
  PayloadSpec gradients() const;

  /// Both copy. `tensors` may be in any memory format, and come out in the spec's. One that is
  /// undefined travels as zeros.
  void pack(const Tensors &tensors, const at::Tensor &buffer) const;
  Tensors unpack(const at::Tensor &buffer) const;

  /// Whether the message is one tensor's memory and nothing else, and so needs no packing.
  bool isOneTensor() const { return fields.size() == 1 && fields.front().bytes() > 0; }
  /// These two require that. Whether `tensor`'s storage is the message as it stands.
  bool isStorageOf(const at::Tensor &tensor) const;
  /// The tensor, with `message`'s storage as its own.
  at::Tensor tensorOver(const at::Tensor &message) const { return fields.front().over(message, 0); }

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
    /// It shares `buffer`'s storage from the byte `offset` on, but is no view to autograd.
    at::Tensor over(const at::Tensor &buffer, int64_t offset) const;
  };

  c10::SmallVector<Field, 2> fields;
};

} // namespace schedc

#include "runtime/execute/Layout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <sstream>

namespace schedc {
namespace {

constexpr int64_t alignment = 16;

/// Whether its memory holds its values, at `strides`. That of a Python subclass, such as the result
/// of a collective that is still under way, may hold nothing at all.
bool isPlain(const at::Tensor &tensor, at::IntArrayRef strides) {
  return tensor.defined() && tensor.strides() == strides && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor() && !tensor.key_set().has(c10::DispatchKey::Python);
}

at::DimVector denseStridesOf(const at::Tensor &tensor) {
  if (tensor.layout() != at::kStrided)
    return at::DimVector(c10::contiguous_strides(tensor.sizes()));
  if (tensor.is_non_overlapping_and_dense())
    return at::DimVector(tensor.strides());
  return at::DimVector(at::IntArrayRef(at::infer_dense_strides(tensor.sizes(), tensor.strides())));
}

} // namespace

int64_t padded(int64_t bytes) { return (bytes + alignment - 1) / alignment * alignment; }

int64_t Layout::Field::bytes() const {
  return type == at::ScalarType::Undefined
             ? 0
             : c10::multiply_integers(sizes) * static_cast<int64_t>(c10::elementSize(type));
}

int64_t Layout::Field::paddedBytes() const { return padded(bytes()); }

at::Tensor Layout::Field::allocateBeside(const at::Tensor &buffer) const {
  return at::empty_strided(sizes, strides, buffer.options().dtype(type));
}

Layout::Layout(const Tensors &tensors, std::string note) : note(std::move(note)) {
  for (const at::Tensor &tensor : tensors) {
    if (!tensor.defined())
      fields.push_back({at::ScalarType::Undefined, false, {}, {}});
    else
      fields.push_back({tensor.scalar_type(), tensor.requires_grad(), at::DimVector(tensor.sizes()),
                        denseStridesOf(tensor)});
  }
}

bool Layout::hasShapesOf(const Layout &other) const {
  const auto shapeOf = [](const Field &field) {
    return std::tie(field.type, field.needsGradient, field.sizes);
  };
  return note == other.note && std::ranges::equal(fields, other.fields, {}, shapeOf, shapeOf);
}

std::string Layout::encode() const {
  std::string encoded;
  llvm::raw_string_ostream out(encoded);
  out << fields.size();
  for (const Field &field : fields) {
    out << ' ' << static_cast<int>(field.type) << ' ' << int{field.needsGradient} << ' '
        << field.sizes.size();
    for (const int64_t number : llvm::concat<const int64_t>(field.sizes, field.strides))
      out << ' ' << number;
  }
  out << ';' << note;
  return encoded;
}

Layout Layout::decode(const std::string &encoded) {
  std::istringstream in(encoded);
  const auto next = [&] {
    int64_t value = 0;
    in >> value;
    return value;
  };
  Layout layout({}, encoded.substr(encoded.find(';') + 1));
  for (int64_t count = next(); count > 0; --count) {
    Field field{static_cast<at::ScalarType>(next()), next() != 0, at::DimVector(next()), {}};
    field.strides.resize(field.sizes.size());
    std::ranges::generate(field.sizes, next);
    std::ranges::generate(field.strides, next);
    layout.fields.push_back(std::move(field));
  }
  return layout;
}

std::string Layout::str() const {
  std::vector<std::string> words;
  for (const Field &field : fields)
    words.push_back(text("{0}[{1}]{2}", c10::toString(field.type),
                         llvm::make_range(field.sizes.begin(), field.sizes.end()),
                         field.needsGradient ? " with gradient" : ""));
  if (!note.empty())
    words.push_back("noted as " + quote(note));
  return words.empty() ? "no tensors" : llvm::join(words, ", ");
}

int64_t Layout::bytes() const { return std::max(padded(usedBytes()), alignment); }

int64_t Layout::usedBytes() const {
  int64_t end = 0;
  for (const Field &field : fields)
    end = padded(end) + field.bytes();
  return end;
}

Layout Layout::gradients() const {
  Layout result;
  for (const Field &field : fields)
    if (field.needsGradient)
      result.fields.push_back({field.type, false, field.sizes, field.strides});
  return result;
}

void Layout::pack(const Tensors &tensors, const at::Tensor &buffer, Streams &streams) const {
  auto *cursor = static_cast<char *>(buffer.data_ptr());
  for (size_t index = 0; index < fields.size(); cursor += fields[index++].paddedBytes()) {
    const Field &field = fields[index];
    if (field.bytes() == 0)
      continue;
    const at::Tensor &tensor = tensors[index];
    if (tensor.defined() && (tensor.device() != buffer.device() || tensor.layout() != at::kStrided))
      throwUsage("tensor {0} cannot travel: it must be dense, and on {1}", index,
                 buffer.device().str());
    const at::Tensor plain = isPlain(tensor, field.strides) ? tensor
                             : tensor.defined()
                                 ? field.allocateBeside(buffer).copy_(tensor.detach())
                                 : field.allocateBeside(buffer).zero_();
    streams.copy(cursor, plain.const_data_ptr(), field.bytes());
  }
}

Tensors Layout::unpack(const at::Tensor &buffer, Streams &streams) const {
  Tensors tensors(fields.size());
  const auto *cursor = static_cast<const char *>(buffer.const_data_ptr());
  for (size_t index = 0; index < fields.size(); cursor += fields[index++].paddedBytes()) {
    const Field &field = fields[index];
    if (field.type != at::ScalarType::Undefined)
      tensors[index] = field.allocateBeside(buffer);
    if (field.bytes() > 0)
      streams.copy(tensors[index].data_ptr(), cursor, field.bytes());
  }
  return tensors;
}

} // namespace schedc

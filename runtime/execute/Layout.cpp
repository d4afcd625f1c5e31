#include "runtime/execute/Layout.h"

#include "llvm/ADT/StringExtras.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include <sstream>

namespace schedc {
namespace {

constexpr int64_t alignment = 16;

/// Whether its memory holds its values, in order. That of a Python subclass, such as the result of
/// a collective that is still under way, may hold nothing at all.
bool isPlain(const at::Tensor &tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor() && !tensor.key_set().has(c10::DispatchKey::Python);
}

} // namespace

int64_t Layout::Field::bytes() const {
  return type == at::ScalarType::Undefined
             ? 0
             : c10::multiply_integers(sizes) * static_cast<int64_t>(c10::elementSize(type));
}

int64_t Layout::Field::stride() const { return (bytes() + alignment - 1) / alignment * alignment; }

Layout::Layout(const Tensors &tensors, std::string note) : note(std::move(note)) {
  for (const at::Tensor &tensor : tensors) {
    if (!tensor.defined())
      fields.push_back({at::ScalarType::Undefined, false, {}});
    else
      fields.push_back(
          {tensor.scalar_type(), tensor.requires_grad(), at::DimVector(tensor.sizes())});
  }
}

std::string Layout::encode() const {
  std::string encoded;
  llvm::raw_string_ostream out(encoded);
  out << fields.size();
  for (const Field &field : fields) {
    out << ' ' << static_cast<int>(field.type) << ' ' << int{field.needsGradient} << ' '
        << field.sizes.size();
    for (const int64_t size : field.sizes)
      out << ' ' << size;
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
    Field field{static_cast<at::ScalarType>(next()), next() != 0, at::DimVector(next())};
    std::ranges::generate(field.sizes, next);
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

int64_t Layout::bytes() const {
  int64_t total = 0;
  for (const Field &field : fields)
    total += field.stride();
  return std::max(total, alignment);
}

Layout Layout::gradients() const {
  Layout result;
  for (const Field &field : fields)
    if (field.needsGradient)
      result.fields.push_back({field.type, false, field.sizes});
  return result;
}

void Layout::pack(const Tensors &tensors, const at::Tensor &buffer, Streams &streams) const {
  auto *cursor = static_cast<char *>(buffer.data_ptr());
  for (size_t index = 0; index < fields.size(); cursor += fields[index++].stride()) {
    const int64_t length = fields[index].bytes();
    if (length == 0)
      continue;
    const at::Tensor &tensor = tensors[index];
    if (tensor.device() != buffer.device() || tensor.layout() != at::kStrided)
      throwUsage("tensor {0} cannot travel: it must be dense, and on {1}", index,
                 buffer.device().str());
    const at::Tensor plain =
        isPlain(tensor) ? tensor
                        : at::empty(tensor.sizes(), tensor.options()).copy_(tensor.detach());
    streams.copy(cursor, plain.const_data_ptr(), length);
  }
}

Tensors Layout::unpack(const at::Tensor &buffer, Streams &streams) const {
  Tensors tensors(fields.size());
  const auto *cursor = static_cast<const char *>(buffer.const_data_ptr());
  for (size_t index = 0; index < fields.size(); cursor += fields[index++].stride()) {
    const Field &field = fields[index];
    if (field.type != at::ScalarType::Undefined)
      tensors[index] = at::empty(field.sizes, buffer.options().dtype(field.type));
    if (field.bytes() > 0)
      streams.copy(tensors[index].data_ptr(), cursor, field.bytes());
  }
  return tensors;
}

} // namespace schedc

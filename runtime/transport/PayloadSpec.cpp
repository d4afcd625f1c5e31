#include "runtime/transport/PayloadSpec.h"

#include "runtime/Errors.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <ATen/ExpandUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <sstream>

namespace schedc {
namespace {

constexpr int64_t alignment = 16;

at::DimVector denseStridesOf(const at::Tensor &tensor) {
  if (tensor.layout() != at::kStrided)
    return at::DimVector(c10::contiguous_strides(tensor.sizes()));
  if (tensor.is_non_overlapping_and_dense())
    return at::DimVector(tensor.strides());
  return at::DimVector(at::IntArrayRef(at::infer_dense_strides(tensor.sizes(), tensor.strides())));
}

} // namespace

int64_t padded(int64_t bytes) { return (bytes + alignment - 1) / alignment * alignment; }

int64_t PayloadSpec::Field::bytes() const {
  return type == at::ScalarType::Undefined
             ? 0
             : c10::multiply_integers(sizes) * static_cast<int64_t>(c10::elementSize(type));
}

int64_t PayloadSpec::Field::paddedBytes() const { return padded(bytes()); }

at::Tensor PayloadSpec::Field::over(const at::Tensor &buffer, int64_t offset) const {
  const auto elements = offset / static_cast<int64_t>(c10::elementSize(type));
  const at::AutoDispatchBelowADInplaceOrView noVersionCount;
  return at::empty({0}, buffer.options().dtype(type))
      .set_(buffer.storage(), elements, sizes, strides);
}

PayloadSpec::PayloadSpec(const Tensors &tensors, std::string note) : note(std::move(note)) {
  for (const at::Tensor &tensor : tensors) {
    if (!tensor.defined())
      fields.push_back({at::ScalarType::Undefined, false, {}, {}});
    else
      fields.push_back({tensor.scalar_type(), tensor.requires_grad(), at::DimVector(tensor.sizes()),
                        denseStridesOf(tensor)});
  }
}

bool PayloadSpec::hasShapesOf(const PayloadSpec &other) const {
  const auto shapeOf = [](const Field &field) {
    return std::tie(field.type, field.needsGradient, field.sizes);
  };
  return note == other.note && std::ranges::equal(fields, other.fields, {}, shapeOf, shapeOf);
}

std::string PayloadSpec::encode() const {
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

PayloadSpec PayloadSpec::decode(const std::string &encoded) {
  std::istringstream in(encoded);
  const auto next = [&] {
    int64_t value = 0;
    in >> value;
    return value;
  };
  PayloadSpec spec({}, encoded.substr(encoded.find(';') + 1));
  for (int64_t count = next(); count > 0; --count) {
    Field field{static_cast<at::ScalarType>(next()), next() != 0, at::DimVector(next()), {}};
    field.strides.resize(field.sizes.size());
    std::ranges::generate(field.sizes, next);
    std::ranges::generate(field.strides, next);
    spec.fields.push_back(std::move(field));
  }
  return spec;
}

std::string PayloadSpec::str() const {
  std::vector<std::string> words;
  for (const Field &field : fields)
    words.push_back(text("{0}[{1}]{2}", c10::toString(field.type),
                         llvm::make_range(field.sizes.begin(), field.sizes.end()),
                         field.needsGradient ? " with gradient" : ""));
  if (!note.empty())
    words.push_back("noted as " + quote(note));
  return words.empty() ? "no tensors" : llvm::join(words, ", ");
}

int64_t PayloadSpec::bytes() const { return std::max(padded(usedBytes()), alignment); }

int64_t PayloadSpec::usedBytes() const {
  int64_t end = 0;
  for (const Field &field : fields)
    end = padded(end) + field.bytes();
  return end;
}

PayloadSpec PayloadSpec::gradients() const {
  PayloadSpec result;
  for (const Field &field : fields)
    if (field.needsGradient)
      result.fields.push_back({field.type, false, field.sizes, field.strides});
  return result;
}

void PayloadSpec::pack(const Tensors &tensors, const at::Tensor &buffer) const {
  int64_t offset = 0;
  for (size_t index = 0; index < fields.size(); offset += fields[index++].paddedBytes()) {
    if (fields[index].bytes() == 0)
      continue;
    const at::Tensor &tensor = tensors[index];
    if (tensor.defined() && (tensor.device() != buffer.device() || tensor.layout() != at::kStrided))
      throwUsage("tensor {0} cannot travel: it must be dense, and on {1}", index,
                 buffer.device().str());
    const at::Tensor place = fields[index].over(buffer, offset);
    if (tensor.defined())
      place.copy_(tensor.detach());
    else
      place.zero_();
  }
}

Tensors PayloadSpec::unpack(const at::Tensor &buffer) const {
  Tensors tensors(fields.size());
  int64_t offset = 0;
  for (size_t index = 0; index < fields.size(); offset += fields[index++].paddedBytes())
    if (fields[index].type != at::ScalarType::Undefined)
      tensors[index] = fields[index].over(buffer, offset).clone();
  return tensors;
}

// The memory of a Python subclass, such as the result of a collective that is still under way, may
// hold nothing at all.
bool PayloadSpec::isStorageOf(const at::Tensor &tensor) const {
  const Field &field = fields.front();
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_conj() || tensor.is_neg() ||
      tensor._is_zerotensor() || tensor.key_set().has(c10::DispatchKey::Python) ||
      tensor.scalar_type() != field.type || tensor.sizes() != at::IntArrayRef(field.sizes))
    return false;
  for (const auto &[size, stride, wanted] : llvm::zip(field.sizes, tensor.strides(), field.strides))
    if (size > 1 && stride != wanted)
      return false;
  return static_cast<int64_t>(tensor.storage().nbytes()) == field.bytes();
}

} // namespace schedc

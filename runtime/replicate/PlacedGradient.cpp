#include "runtime/replicate/PlacedGradient.h"

#include <c10/core/GradMode.h>

namespace schedc {
namespace {

void assign(const at::Tensor &place, const at::Tensor &gradient) {
  const c10::NoGradGuard noGradients;
  place.copy_(gradient.is_sparse() ? gradient.to_dense() : gradient);
}

} // namespace

PlacedGradient::PlacedGradient(at::Tensor owner, const at::Tensor &view, bool keepsEarlier)
    : weight(std::move(owner)), hadGradient(weight.grad().defined()) {
  if (!hadGradient || !keepsEarlier)
    view.zero_();
  else if (!hasGradientIn(weight, view) || weight.grad().data_ptr() != view.data_ptr())
    assign(view, weight.grad());
  // Optimizers refuse what autograd knows as a view.
  weight.mutable_grad() = place = view.variable_data();
}

void PlacedGradient::collect() const {
  if (!weight.grad().defined())
    place.zero_();
  else if (!weight.grad().is_same(place))
    assign(place, weight.grad());
  weight.mutable_grad() = place;
}

// Autograd adds in place, which counts as a new version. The collectives write past that count.
bool PlacedGradient::isUsed() const { return hadGradient || place._version() > 0; }

at::ScalarType gradientTypeOf(const at::Tensor &weight) {
  return weight.grad_dtype().value_or(weight.scalar_type());
}

bool hasGradientIn(const at::Tensor &weight, const at::Tensor &flat) {
  return weight.grad().defined() && weight.grad().has_storage() && weight.grad().is_alias_of(flat);
}

} // namespace schedc

// `estimate` and `plan` in schedc._core.
#pragma once

#include <pybind11/pybind11.h>

namespace schedc {

void definePlanner(pybind11::module_ &module);

} // namespace schedc

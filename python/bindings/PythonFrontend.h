// Gives a backward Python's surroundings, and splits the autograd functions that PyTorch itself
// writes in Python. What it knows of those is in schedc/pipelining/backward.py.
#pragma once

#include "runtime/execute/Frontend.h"

#include <pybind11/pybind11.h>

namespace schedc {

/// Needs the GIL, as does the destructor. The other functions take it themselves.
std::shared_ptr<Frontend> makePythonFrontend();

/// Call it once, before any of them runs a forward.
void defineFrontendTypes(pybind11::module_ &module);

} // namespace schedc

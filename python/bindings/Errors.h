// Both modules raise the one exception class that the package defines.
#pragma once

#include <pybind11/pybind11.h>

#include <string>

namespace schedc {

/// Needs the GIL.
[[noreturn]] inline void raiseInPython(const std::string &code, const std::string &message) {
  const pybind11::object type = pybind11::module_::import("schedc.errors").attr("Error");
  PyErr_SetObject(type.ptr(), type(code, message).ptr());
  throw pybind11::error_already_set();
}

} // namespace schedc

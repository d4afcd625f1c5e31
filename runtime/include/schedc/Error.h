#pragma once

#include <stdexcept>
#include <string>

namespace schedc {

/// What the runtime throws. If a stage threw first, its exception is nested in this one.
class Error : public std::runtime_error {
public:
  Error(std::string code, const std::string &message)
      : std::runtime_error(message), name(std::move(code)) {}

  /// One of the compiler's error codes, such as "usage" or "deadlock"; or "runtime" for a failure
  /// among the ranks, after which the mesh is unusable.
  const std::string &code() const { return name; }

private:
  std::string name;
};

} // namespace schedc

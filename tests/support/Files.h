// Files and folders for tests.
#pragma once

#include <gtest/gtest.h>

#include <string>

namespace schedc::test {

/// A path within the project's source.
std::string projectPath(const std::string &relative);
/// A program that the build made, such as "schedc".
std::string programPath(const std::string &name);
/// A path within the outside data, which may be absent.
std::string sharedPath(const std::string &relative);
bool hasSharedData();

std::string readAll(const std::string &path);

/// A fresh folder that goes away with all that is in it.
class ScratchFolder {
public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder &) = delete;
  ScratchFolder &operator=(const ScratchFolder &) = delete;

  std::string path(const std::string &name = "") const { return root + "/" + name; }
  /// Returns the new file's path.
  std::string write(const std::string &name, const std::string &bytes) const;

private:
  std::string root;
};

} // namespace schedc::test

#define SKIP_WITHOUT_SHARED_DATA()                                                                 \
  if (!::schedc::test::hasSharedData())                                                            \
  GTEST_SKIP() << "the outside data is absent: " << ::schedc::test::sharedPath("")

#include "tests/support/Files.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

#include <fstream>
#include <sstream>

namespace schedc::test {

std::string projectPath(const std::string &relative) { return SCHEDC_SOURCE_DIR "/" + relative; }
std::string programPath(const std::string &name) { return SCHEDC_BINARY_DIR "/" + name; }
std::string sharedPath(const std::string &relative) { return SCHEDC_SHARED_DATA "/" + relative; }
bool hasSharedData() { return llvm::sys::fs::is_directory(sharedPath("schedules")); }

std::string readAll(const std::string &path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file)
    throw std::runtime_error("cannot read " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

ScratchFolder::ScratchFolder() {
  llvm::SmallString<128> made;
  if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("schedc-test", made))
    throw std::system_error(error);
  root = made.str();
}

ScratchFolder::~ScratchFolder() { std::ignore = llvm::sys::fs::remove_directories(root); }

std::string ScratchFolder::write(const std::string &name, const std::string &bytes) const {
  std::ofstream(path(name), std::ios::binary) << bytes;
  return path(name);
}

} // namespace schedc::test

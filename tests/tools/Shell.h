#pragma once

#include "tests/support/Process.h"

namespace schedc::test {

/// Runs a shell line in `folder`, with the `schedc` that the build made on the path.
inline Outcome runShell(const ScratchFolder &folder, const std::string &line) {
  return run({"sh", "-c", R"(cd "$FOLDER"; PATH="$BIN:$PATH"; )" + line},
             {{"FOLDER", folder.path()},
              {"BIN", programPath("")},
              {"COLUMNS", "100"},
              {"CLICOLOR_FORCE", ""}});
}

} // namespace schedc::test

// Runs programs as a user would.
#pragma once

#include "tests/support/Files.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/Program.h"

#include <map>
#include <vector>

namespace schedc::test {

using Words = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

struct Outcome {
  /// Negative if it died of a signal, or outlived its time and was killed.
  int status = 0;
  std::string out;
  std::string err;

  /// Standard output as one JSON object. Throws if it is anything else.
  llvm::json::Object json() const;
};

/// Killed when it goes out of scope, if it still runs.
class Process {
public:
  /// The first word is a path, or a name on PATH. `added` extends the test's own environment.
  explicit Process(const Words &command, const Environment &added = {});
  ~Process();
  Process(const Process &) = delete;
  Process &operator=(const Process &) = delete;

  void signal(int number) const;
  std::string outSoFar() const { return readAll(folder.path("out")); }
  Outcome wait(unsigned seconds = 300);

private:
  ScratchFolder folder;
  llvm::sys::ProcessInfo info;
  bool hasEnded = false;
};

inline Outcome run(const Words &command, const Environment &added = {}) {
  return Process(command, added).wait();
}

/// Runs the `schedc` that the build made.
Outcome runSchedc(Words arguments, const Environment &added = {});

} // namespace schedc::test

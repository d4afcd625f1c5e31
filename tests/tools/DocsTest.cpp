// Replays the `console` blocks of the docs, each page in a folder of its own.
// `$ cat NAME` makes the file that it shows. Any other command must print the lines that follow it.

#include "tests/tools/Shell.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc::test {
namespace {

struct Example {
  std::string command;
  std::string output;
};

std::vector<Example> examplesIn(llvm::StringRef page) {
  std::vector<Example> examples;
  bool inConsole = false;
  for (llvm::StringRef line : llvm::split(page, '\n')) {
    if (line.starts_with("```"))
      inConsole = line == "```console";
    else if (inConsole && line.consume_front("$ "))
      examples.push_back({line.str(), ""});
    else if (inConsole)
      examples.back().output += line.str() + "\n";
  }
  return examples;
}

class Docs : public testing::TestWithParam<std::string> {};

TEST_P(Docs, ExamplesPrintWhatTheyShow) {
  const ScratchFolder folder;
  const std::vector<Example> examples =
      examplesIn(readAll(projectPath("docs/" + GetParam() + ".md")));
  ASSERT_FALSE(examples.empty());
  for (const auto &[command, output] : examples) {
    if (llvm::StringRef name = command; name.consume_front("cat ")) {
      folder.write(name.str(), output);
      continue;
    }
    EXPECT_EQ(runShell(folder, "( " + command + ") 2>&1 | sed 's/ *$//'").out, output) << command;
  }
}

INSTANTIATE_TEST_SUITE_P(Pages, Docs,
                         testing::Values("checking", "commands", "language", "library", "programs"),
                         [](const auto &page) { return page.param; });

} // namespace
} // namespace schedc::test

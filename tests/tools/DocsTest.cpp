// Replays the docs' examples, each page in a folder of its own.
//
// - In a `console` block, `$ cat NAME` makes the file that it shows. Any other command must print
//   the lines that follow it, where a line of `...` stands for any number of lines.
// - Each command of an `sh` block must succeed.
// - A `sched` block must be a sound schedule.
// - A table whose first heading is `schedc estimate $...` has more flags for it in its first
// column.
//   With those, the command must print what stands in the row's other cells.

#include "compiler/Text.h"
#include "tests/tools/Shell.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <filesystem>

namespace schedc::test {
namespace {

struct Example {
  std::string command;
  std::optional<std::string> output = {};
  std::vector<std::string> figures = {};
};

/// Without their backticks.
std::vector<std::string> cellsOf(llvm::StringRef row) {
  std::vector<std::string> cells;
  for (const llvm::StringRef cell : llvm::split(row.trim('|'), '|'))
    cells.push_back(cell.trim(" `").str());
  return cells;
}

std::vector<Example> examplesIn(llvm::StringRef page) {
  std::vector<Example> examples;
  llvm::StringRef block;
  std::string tableCommand;
  for (llvm::StringRef line : llvm::split(page, '\n')) {
    if (!line.starts_with("|"))
      tableCommand.clear();
    if (tableCommand.empty() && line.starts_with("| `schedc estimate $")) {
      tableCommand = cellsOf(line).front();
    } else if (!tableCommand.empty() && !line.starts_with("|---")) {
      const std::vector<std::string> cells = cellsOf(line);
      examples.push_back(
          {tableCommand + " " + cells.front(), {}, {cells.begin() + 1, cells.end()}});
    } else if (line.consume_front("```")) {
      if (block == "sched")
        examples.push_back({"schedc check shown.sched -p 4 -m 8"});
      if ((block = line) == "sched")
        examples.push_back({"cat shown.sched", ""});
    } else if (block == "sh") {
      examples.push_back({line.str()});
    } else if (block == "console" && line.consume_front("$ ")) {
      examples.push_back({line.str(), ""});
    } else if (block == "console" || block == "sched") {
      examples.back().output = examples.back().output.value_or("") + line.str() + "\n";
    }
  }
  return examples;
}

bool isShownBy(llvm::StringRef printed, llvm::StringRef shown) {
  std::string pattern;
  for (const llvm::StringRef line : llvm::split(shown, '\n'))
    pattern += line == "..." ? "(.*\n)?" : llvm::Regex::escape(line) + "\n";
  return llvm::Regex("^" + pattern + "$").match(printed.str() + "\n");
}

class Docs : public testing::TestWithParam<std::string> {};

TEST_P(Docs, ExamplesDoWhatTheyShow) {
  const ScratchFolder folder;
  std::filesystem::create_directory_symlink(projectPath("examples"), folder.path("examples"));
  std::filesystem::create_directory_symlink(programPath(".."), folder.path("build"));
  const std::vector<Example> examples = examplesIn(
      readAll(projectPath((GetParam() == "README" ? "" : "docs/") + GetParam() + ".md")));
  ASSERT_FALSE(examples.empty());

  std::string variables;
  for (const auto &[command, output, figures] : examples) {
    llvm::StringRef words = command;
    if (llvm::Regex("^[A-Z]+=").match(words)) {
      variables += command + "\n";
    } else if (output && words.consume_front("cat ")) {
      folder.write(words.str(), *output);
    } else if (output) {
      const std::string printed =
          runShell(folder, text("{0}( {1}\n) 2>&1 | sed 's/ *$//'", variables, command)).out;
      EXPECT_TRUE(isShownBy(printed, *output)) << command << " printed:\n" << printed;
    } else if (words.contains("schedc-train") &&
               !std::filesystem::exists(programPath("schedc-train"))) {
      GTEST_SKIP() << "the rest needs schedc-train";
    } else {
      const Outcome outcome = runShell(folder, variables + command);
      EXPECT_EQ(outcome.status, 0) << command << '\n' << outcome.err;
      for (const std::string &figure : figures)
        EXPECT_TRUE(llvm::Regex(" " + llvm::Regex::escape(figure) + "[ ,\n]").match(outcome.out))
            << command << " did not print " << figure << ":\n"
            << outcome.out;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Pages, Docs,
                         testing::Values("README", "beyond-chains", "checking", "commands",
                                         "explain", "language", "library", "megatron-args",
                                         "models", "planning", "programs", "training-beyond-chains",
                                         "tuning", "tutorial", "viewer", "walkthrough"),
                         [](const auto &page) {
                           std::string name = page.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

} // namespace
} // namespace schedc::test

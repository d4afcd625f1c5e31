#include "tests/support/Process.h"

#include <gmock/gmock.h>

#include <filesystem>

namespace schedc::test {
namespace {

using testing::HasSubstr;

int statusOfSuite(const std::string &filter) {
  return run({programPath("sample-suite"), "--gtest_filter=" + filter}).status;
}

TEST(Suite, IsSkippedOnlyIfAllOfItIs) {
  EXPECT_EQ(statusOfSuite("*Skips:*Fails"), 1);
  EXPECT_EQ(statusOfSuite("*Skips:*Passes"), 0);
  EXPECT_EQ(statusOfSuite("*Skips"), SCHEDC_SKIPPED);
}

/// A project of one source file and one header, with this project's linter.
class LintedProject {
public:
  LintedProject() {
    configure("camelBack");
    folder.write("a.cpp", "#include \"a.h\"\n");
    folder.write("compile_commands.json", R"([{"directory": "/", "file": ")" +
                                              folder.path("a.cpp") + R"(", "command": "c++ -c )" +
                                              folder.path("a.cpp") + "\"}]");
  }

  void configure(const std::string &variableCase) const {
    folder.write(".clang-tidy", "{Checks: '-*,readability-identifier-naming', "
                                "WarningsAsErrors: '*', HeaderFilterRegex: '.*', CheckOptions: "
                                "{readability-identifier-naming.VariableCase: " +
                                    variableCase + "}}");
  }

  Outcome lint(const std::string &header, const ScratchFolder &cache) const {
    folder.write("a.h", header);
    return run({"bash", "-c", R"(source "$0/environment.sh"; cd "$1"; python3 "$0/tidy.py" \
                  --llvm-version "$tidy_version" --build . --cache "$2" a.cpp)",
                projectPath("scripts"), folder.path(), cache.path()});
  }

private:
  ScratchFolder folder;
};

TEST(LintCache, IsSharedByCheckoutsAndHidesNoChange) {
  if (run({"bash", "-c", R"(source "$0"; command -v "clang-tidy-$tidy_version")",
           projectPath("scripts/environment.sh")})
          .status != 0)
    GTEST_SKIP() << "clang-tidy is not installed; scripts/setup.sh lint installs it";
  const ScratchFolder cache;
  const LintedProject project;
  const std::string excused = "extern int Bad; // NOLINT\nextern int good;\n";
  EXPECT_EQ(project.lint(excused, cache).status, 0);
  EXPECT_EQ(LintedProject().lint(excused, cache).status, 0);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(cache.path()), {}), 1);

  for (int time = 0; time < 2; ++time) {
    const Outcome outcome = project.lint("extern int Bad;\nextern int good;\n", cache);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.out, HasSubstr("invalid case style for variable 'Bad'"));
  }
  project.configure("UPPER_CASE");
  EXPECT_THAT(project.lint(excused, cache).out, HasSubstr("variable 'good'"));
}

} // namespace
} // namespace schedc::test

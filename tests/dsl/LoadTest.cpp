#include "tests/support/Files.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

std::string verdictOnLoading(const std::string &name, const dsl::Arguments &shape = {}) {
  Warnings warnings;
  return verdictOf(loadSource(name, shape, warnings));
}

TEST(Load, TellsTheKindByExtensionAndThenByText) {
  EXPECT_EQ(kindOf({"a.SCHED", "0F0"}), SourceKind::Script);
  EXPECT_EQ(kindOf({"a.csv", "{"}), SourceKind::Table);
  EXPECT_EQ(kindOf({"a.json", ""}), SourceKind::Program);
  EXPECT_EQ(kindOf({"a", "rank r { F }"}), SourceKind::Script);
  EXPECT_EQ(kindOf({"a.txt", "0F0"}), SourceKind::Table);
  EXPECT_EQ(kindOf({"a", "\n{}"}), SourceKind::Program);
}

TEST(Load, AMisspeltLibraryNameGetsTheNearest) {
  EXPECT_EQ(verdictOnLoading("zb-v"),
            "usage: 'zb-v' is neither a library schedule nor a file; did you mean 'zbv'?\n"
            "`schedc list` shows the library");
  EXPECT_EQ(verdictOnLoading("absent.csv"),
            "usage: cannot read 'absent.csv': No such file or directory");
}

TEST(Load, ATablesShapeMayBeRepeatedButNotChanged) {
  const ScratchFolder folder;
  const std::string path = folder.write("one.csv", "0F0,1F0");
  EXPECT_EQ(verdictOnLoading(path, {1, 1, 2}), "ok");
  for (const dsl::Arguments &other : {dsl::Arguments{2}, {{}, 2}, {{}, {}, 1}})
    EXPECT_THAT(verdictOnLoading(path, other),
                HasSubstr("has 1 rank, 2 stages, 1 microbatch, which -p, -m and -v cannot change"));
  EXPECT_THAT(verdictOnLoading(path, {.params = {{"n", 1}}}),
              HasSubstr("has no params: -D is for .sched files"));
}

// Every later release must open these files as they are: add samples, and never edit one.
TEST(StoredSamples, KeepTheirMeaning) {
  const Source script = sourceNamed(projectPath("tests/samples/every-statement.sched"), {2, 2});
  const Source program = sourceNamed(projectPath("tests/samples/program-v1.json"));
  const std::string rows = "0F0 0F1 3F0 3F1|3B0 3B1 0B0 0B1 / "
                           "1F0 1F1 2F0 2F1 2B0 2I1 2W1 1B0 1I1 1W1";
  EXPECT_EQ(rowsOf(*script.schedule()), rows);
  EXPECT_EQ(rowsOf(*program.schedule()), rows);

  const Costs costs = valueOf(loadCosts(projectPath("tests/samples/costs.json"), script.shape()));
  EXPECT_EQ(costs.stages[3], (StageCosts{14, 14, 8, 21, 0.25, 6, 1.5, 20}));
  EXPECT_EQ(std::tuple(costs.overlap, costs.latency, costs.bandwidth), std::tuple(0.75, 0.5, 0.5));
}

TEST(StoredSamples, MayStateTheirVersionButNoLaterOne) {
  EXPECT_EQ(valueOf(readCosts(fileOf("c.json", R"({"version": 1, "latency": 3})"), 1)).latency, 3);
  EXPECT_THAT(verdictOf(readCosts(fileOf("c.json", R"({"links": 1, "version": 3})"), 1)),
              HasSubstr("1:25: this costs file is in format version 3"));

  const auto verdictOn = [](const std::string &script) {
    Warnings warnings;
    return verdictOf(readSource(fileOf("s.sched", script), {1, 1}, warnings));
  };
  EXPECT_EQ(verdictOn("# Mine.\nversion 1 let version = 1 rank r { repeat version { F B } }"),
            "ok");
  EXPECT_THAT(verdictOn("version 3\n@new"), HasSubstr("1:9: this schedule is in format version 3"));
  EXPECT_THAT(verdictOn("version rank"), HasSubstr("expected the number of a version"));
}

TEST(StoredSamples, TablesStillOpen) {
  const std::string rows =
      rowsOf(*sourceNamed(projectPath("tests/samples/compute.csv")).schedule());
  EXPECT_THAT(rows, StartsWith("0F0 0F1 0F2 3F0 3I0 3W0 3F1 0F3|3B1 "));
  EXPECT_EQ(rowsOf(*sourceNamed(projectPath("tests/samples/comms.csv")).schedule()), rows);
  EXPECT_EQ(rowsOf(*sourceNamed(projectPath("tests/samples/fused-dialect.csv")).schedule()),
            "0F0 0F1 0B0 0I1 0W1 / 1F0 1B0 1F1 1I1 1W1");
}

} // namespace
} // namespace schedc::test

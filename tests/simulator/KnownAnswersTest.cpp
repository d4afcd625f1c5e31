// Figures that others have worked out: a separate implementation, PyTorch, and a paper.

#include "compiler/formats/WriteRows.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "simulator/Simulate.h"
#include "tests/support/Files.h"
#include "tests/support/Schedules.h"

#include "llvm/Support/JSON.h"

namespace schedc::test {
namespace {

using llvm::json::Object;
using llvm::json::Value;

Value sharedJson(const std::string &name) {
  return llvm::cantFail(llvm::json::parse(readAll(sharedPath(name))));
}

Figures figuresUnder(const Source &source, const Value &costs = Object{}) {
  return valueOf(simulate(source, costsFor(source, text("{0}", costs))));
}

void expectFigures(const Source &source, const Object &answer) {
  EXPECT_EQ(source.shape().ranks, answer.getInteger("ranks"));
  EXPECT_EQ(source.shape().stages(), answer.getInteger("stages"));
  EXPECT_EQ(source.shape().microbatches, answer.getInteger("microbatches"));
  for (const Value &each : *answer.getArray("runs")) {
    const Object &run = *each.getAsObject();
    const Figures figures = figuresUnder(source, *run.get("costs"));
    EXPECT_EQ(figures.makespan(), run.getNumber("makespan"));
    EXPECT_EQ(figures.span(), run.getNumber("span"));
    for (const auto &[rank, peak] : llvm::zip_equal(figures.ranks, *run.getArray("peak_memory")))
      EXPECT_EQ(rank.peakMemory, peak.getAsNumber());
  }
}

void expectRepairable(const std::string &path) {
  Warnings warnings;
  const Source source = valueOf(loadSource(path, {}, warnings, BadTransfers::Discard));
  const std::string repaired = outputOf(
      [&](llvm::raw_ostream &out) { return writeTorchCommsCsv(source, costsFor(source), out); });
  EXPECT_EQ(rowsOf(readCsv(repaired)), rowsOf(*source.schedule()));
}

TEST(KnownAnswers, EveryFileGetsItsVerdictAndItsFigures) {
  SKIP_WITHOUT_SHARED_DATA();
  const Value answers = sharedJson("schedules/expected.json");
  int repairs = 0;
  for (const auto &[name, answer] : *answers.getAsObject()) {
    const std::string path = sharedPath("schedules/" + name.str());
    SCOPED_TRACE(path);
    const llvm::json::Array *codes = answer.getAsObject()->getArray("error");
    if (!codes) {
      expectFigures(sourceNamed(path), *answer.getAsObject());
      continue;
    }
    Warnings warnings;
    const Diagnostic refusal = diagnosticOf(loadSource(path, {}, warnings).takeError());
    EXPECT_TRUE(llvm::is_contained(*codes, Value(nameOf(refusal.code)))) << summaryOf(refusal);
    EXPECT_TRUE(refusal.where && refusal.rank && !refusal.action.empty());
    if (llvm::StringRef(refusal.fullMessage()).contains("--to torch-comms-csv")) {
      expectRepairable(path);
      ++repairs;
    }
  }
  EXPECT_GT(repairs, 0);
}

TEST(KnownAnswers, TheLibraryIsNoWorseThanPyTorchsGenerators) {
  SKIP_WITHOUT_SHARED_DATA();
  const Value entries = sharedJson("schedules/pytorch-library.json");
  // By falling microbatches, so that a refused shape follows the next larger one that is accepted.
  std::map<std::tuple<std::string, int64_t, int64_t>, std::map<int64_t, Object, std::greater<>>>
      families;
  for (const Value &each : *entries.getAsArray()) {
    const Object &entry = *each.getAsObject();
    families[{entry.getString("name")->str(), *entry.getInteger("ranks"),
              *entry.getInteger("chunks")}][*entry.getInteger("microbatches")] = entry;
  }
  ASSERT_FALSE(families.empty());
  for (const auto &[family, peers] : families) {
    const auto &[name, ranks, chunks] = family;
    double makespan = Costs::unlimited;
    for (const auto &[microbatches, peer] : peers) {
      SCOPED_TRACE(text("{0} -p {1} -m {2} -v {3}", name, ranks, microbatches, chunks));
      const Figures ours = figuresUnder(sourceNamed(name, {ranks, microbatches, chunks}));
      makespan = peer.getNumber("makespan").value_or(makespan);
      EXPECT_LE(ours.makespan(), makespan);
      EXPECT_LE(ours.peakMemory(), peer.getNumber("peak_memory").value_or(Costs::unlimited));
    }
  }
}

TEST(KnownAnswers, TheZeroBubblePapersRatesAreReproduced) {
  SKIP_WITHOUT_SHARED_DATA();
  const Value settings = sharedJson("tuning/paper.json");
  ASSERT_FALSE(settings.getAsArray()->empty());
  for (const Value &each : *settings.getAsArray()) {
    const Object &setting = *each.getAsObject();
    const dsl::Arguments shape{setting.getInteger("ranks"), setting.getInteger("microbatches")};
    for (const llvm::StringRef name : {"1F1B", "ZB-H1", "ZB-H2"}) {
      const Figures figures = figuresUnder(sourceNamed(name.lower(), shape), *setting.get("costs"));
      // The paper gives four decimals.
      EXPECT_NEAR(1 - figures.ranks[0].busy / figures.span(),
                  *setting.getObject("bubble_rates")->getNumber(name), 0.5e-4)
          << text("{0} in {1}", name, each);
    }
  }
}

/// The cases' orders have a space between cells.
std::string csvOf(const Object &entry) {
  std::string csv;
  for (const Value &row : *entry.getArray("order"))
    csv += row.getAsString()->str() + "\n";
  std::ranges::replace(csv, ' ', ',');
  return csv;
}

TEST(KnownAnswers, TheTwoWaySchedulesAreTheirAuthorsOwn) {
  SKIP_WITHOUT_SHARED_DATA();
  const Value entries = sharedJson("schedules/two-way.json");
  ASSERT_FALSE(entries.getAsArray()->empty());
  for (const Value &each : *entries.getAsArray()) {
    const Object &entry = *each.getAsObject();
    const Source source = sourceNamed(
        *entry.getString("name"), {entry.getInteger("ranks"), entry.getInteger("microbatches")});
    const Figures ours = figuresUnder(source, *entry.get("costs"));
    EXPECT_EQ(ours.makespan(), entry.getNumber("peer_makespan"));
    EXPECT_EQ(ours.peakMemory(), entry.getNumber("peer_peak"));
    EXPECT_EQ(outputOf([&](llvm::raw_ostream &out) {
                writeRows(*source.schedule(), out);
                return llvm::Error::success();
              }),
              csvOf(entry));
  }
}

TEST(KnownAnswers, ThePeersOrdersWithOffloadsAndUnequalMicrobatchesCostWhatTheySay) {
  SKIP_WITHOUT_SHARED_DATA();
  int replayed = 0;
  for (const char *name : {"tuning/offload.json", "tuning/ragged.json"}) {
    const Value entries = sharedJson(name);
    for (const Value &each : *entries.getAsArray()) {
      const Object &entry = *each.getAsObject();
      if (!entry.get("order"))
        continue;
      const Figures figures = figuresUnder(valueOf(readCsv(csvOf(entry))), *entry.get("costs"));
      EXPECT_NEAR(figures.makespan(), *entry.getNumber("peer_makespan"), 1e-9);
      EXPECT_EQ(figures.peakMemory(), entry.getNumber("peer_peak"));
      ++replayed;
    }
  }
  EXPECT_GT(replayed, 0);
}

TEST(KnownAnswers, PipeOffloadIsWithinATwentiethOfItsAuthorsGenerator) {
  SKIP_WITHOUT_SHARED_DATA();
  const Value entries = sharedJson("tuning/offload.json");
  int compared = 0;
  for (const Value &each : *entries.getAsArray()) {
    const Object &entry = *each.getAsObject();
    if (!entry.getString("name")->ends_with("po-h-k1"))
      continue;
    const int64_t ranks = *entry.getInteger("ranks");
    const Figures ours =
        figuresUnder(sourceNamed("pipe-offload", {ranks, entry.getInteger("microbatches"),
                                                  *entry.getInteger("stages") / ranks}),
                     *entry.get("costs"));
    EXPECT_LE(ours.makespan(), 1.05 * *entry.getNumber("peer_makespan"));
    EXPECT_LE(ours.peakMemory(), entry.getNumber("peer_peak"));
    ++compared;
  }
  EXPECT_GT(compared, 0);
}

} // namespace
} // namespace schedc::test

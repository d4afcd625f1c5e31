#include "tests/fuzz/Exercise.h"

#include "compiler/formats/Files.h"
#include "compiler/formats/ProgramJson.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "compiler/lowering/Lower.h"
#include "simulator/CriticalPath.h"
#include "simulator/Stall.h"
#include "simulator/views/Terminal.h"

namespace schedc::test {
namespace {

template <typename T> T orDie(llvm::Expected<T> result) {
  if (!result)
    llvm::report_fatal_error(result.takeError());
  return std::move(*result);
}

void readBackProgram(const Source &source, const Costs &costs) {
  const ProvedProgram program = orDie(lower(source, costs));
  std::string json;
  llvm::raw_string_ostream out(json);
  writeProgram(*program, out);
  const Source again = orDie(Source::readProgramFile(orDie(decodeText("again.json", json))));
  insist(fingerprintOf(*again.written()) == fingerprintOf(*program), "a program reads back");
}

void readBackExport(const Source &source, const Costs &costs) {
  if (llvm::errorToBool(checkRunsInTorch(source.schedule())))
    return;
  for (const auto write : {writeTorchCommsCsv, writeTorchCommsCsvWithWaits}) {
    std::string csv;
    llvm::raw_string_ostream out(csv);
    insist(!llvm::errorToBool(write(source, costs, out)), "an export is proved");
    Warnings warnings;
    orDie(Source::readTable(orDie(decodeText("again.csv", csv)), warnings, BadTransfers::Refuse));
    insist(warnings.empty(), "an export has no hazard");
  }
}

} // namespace

void insist(bool holds, const char *claim) {
  if (!holds)
    llvm::report_fatal_error(llvm::Twine("it is not true that ") + claim);
}

void exercise(const Source &source, const Costs &costs) {
  const Figures figures = orDie(simulate(source, costs));
  insist(figures.bubble() >= 0 && figures.bubble() <= 1, "the bubble is a fraction");
  if (llvm::Error overflow =
          orDie(memoryModelOf(source, costs)).checkWithin(figures.peakMemory() / 2))
    diagnosticOf(std::move(overflow)).print(llvm::nulls());
  findStall(source, costs);
  const Track track = orDie(simulatedTrack(source, costs));
  llvm::cantFail(drawInTerminal(orDie(Scene::of(track, {})), {}, llvm::nulls()));
  insist(!criticalPath(track.timeline).empty(), "a critical path has an action");
  readBackProgram(source, costs);
  readBackExport(source, costs);
}

void exercise(const Source &source) {
  Costs costs(source.shape().stages());
  costs.bandwidth = costs.hostBandwidth = 4;
  for (StageCosts &stage : costs.stages)
    stage.message = stage.gathered = stage.gather = stage.reduce = 1;
  exercise(source, costs);
}

} // namespace schedc::test

// NOLINTNEXTLINE(readability-identifier-naming): the name is libFuzzer's.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  llvm::Expected<schedc::SourcePtr> file = schedc::decodeText("input", {bytes, bytes + size});
  if (schedc::test::isAccepted(file))
    schedc::test::fuzz(*file);
  return 0;
}

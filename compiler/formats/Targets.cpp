#include "compiler/formats/Targets.h"

#include "compiler/formats/ProgramJson.h"
#include "compiler/formats/WriteRows.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "compiler/lowering/Lower.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

namespace schedc {
namespace {

llvm::Error asProgram(const Source &source, const Costs &costs, llvm::raw_ostream &out) {
  llvm::Expected<ProvedProgram> program = lower(source, costs);
  if (program)
    writeProgram(**program, out);
  return program.takeError();
}

llvm::Error asTorchCsv(const Source &source, const Costs &, llvm::raw_ostream &out) {
  return writeTorchCsv(source.schedule(), out);
}

llvm::Error asRows(const Source &source, const Costs &, llvm::raw_ostream &out) {
  writeRows(*source.schedule(), out);
  return llvm::Error::success();
}

constexpr auto targets = std::to_array<Target>({
    {"program", asProgram, BadTransfers::Refuse},
    {"torch-csv", asTorchCsv, BadTransfers::Discard},
    {"torch-comms-csv", writeTorchCommsCsv, BadTransfers::Discard},
    {"rows", asRows, BadTransfers::Discard},
});

} // namespace

std::vector<std::string> targetNames() {
  std::vector<std::string> names(targets.size());
  std::ranges::transform(targets, names.begin(),
                         [](const Target &target) { return target.name.str(); });
  return names;
}

llvm::Expected<Target> targetFor(llvm::StringRef name, llvm::StringRef path) {
  if (name.empty())
    name = llvm::sys::path::extension(path).equals_insensitive(".csv") ? "torch-csv" : "program";
  for (const Target &target : targets)
    if (target.name == name)
      return target;
  return refuse(Diagnostic{Code::Usage, "unknown target " + quote(name)}.note(
      "the targets are " + llvm::join(targetNames(), ", ")));
}

} // namespace schedc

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

llvm::Expected<Target> forTorchVersion(Target target, llvm::StringRef version) {
  using Release = std::pair<unsigned, unsigned>;
  constexpr Release oldest = {2, 11};
  constexpr Release firstWithWaits = {2, 15};
  Release release;
  llvm::StringRef rest = version;
  if (rest.consumeInteger(10, release.first) || !rest.consume_front(".") ||
      rest.consumeInteger(10, release.second) || release < oldest)
    return refuse({Code::Usage, text("PyTorch's version must be 2.11 or later, as in 2.16 or "
                                     "2.16.0, not {0}",
                                     quote(version))});
  if (!target.name.starts_with("torch-"))
    return refuse(Diagnostic{Code::Usage,
                             "PyTorch's version means nothing for the target " + quote(target.name)}
                      .note("it is for torch-comms-csv and torch-csv"));
  if (target.write == writeTorchCommsCsv && release >= firstWithWaits)
    target.write = writeTorchCommsCsvWithWaits;
  return target;
}

} // namespace

std::vector<std::string> targetNames() {
  std::vector<std::string> names(targets.size());
  std::ranges::transform(targets, names.begin(),
                         [](const Target &target) { return target.name.str(); });
  return names;
}

llvm::Expected<Target> targetFor(llvm::StringRef name, llvm::StringRef path,
                                 std::optional<llvm::StringRef> torchVersion) {
  if (name.empty())
    name = llvm::sys::path::extension(path).equals_insensitive(".csv") ? "torch-csv" : "program";
  for (const Target &target : targets)
    if (target.name == name)
      return torchVersion ? forTorchVersion(target, *torchVersion) : target;
  return refuse(Diagnostic{Code::Usage, "unknown target " + quote(name)}.note(
      "the targets are " + llvm::join(targetNames(), ", ")));
}

} // namespace schedc

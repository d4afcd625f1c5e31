#include "compiler/Source.h"

#include "compiler/formats/ProgramJson.h"
#include "compiler/formats/ReadTorchCsv.h"
#include "compiler/formats/TorchHazards.h"
#include "compiler/formats/UntangleFusedCells.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "compiler/proof/ProveProgram.h"
#include "compiler/proof/ProveTransfers.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// The export repairs bad transfers, but it refuses what PyTorch could not run.
std::string wayToRepair(const SoundSchedule &schedule, const SourceFile &file) {
  if (llvm::errorToBool(checkRunsInTorch(schedule)))
    return "the order of the actions is sound, so deleting all communication cells repairs this "
           "for schedc, though not for PyTorch";
  return text("the order of the actions is sound, so `schedc compile {0} --to torch-comms-csv` "
              "repairs this",
              shellWord(file.name));
}

llvm::Error checkWrittenOut(Program &written, const SoundSchedule &schedule, Warnings &warnings) {
  if (llvm::Error error = checkOwnership(written))
    return error;
  const bool spellsTransfers = written.has(Op::Send) || written.has(Op::Receive);
  reviewForTorch(written, schedule, warnings);
  if (!spellsTransfers)
    return llvm::Error::success();
  untangleFusedCells(written);
  return proveTransfers(written);
}

} // namespace

llvm::Expected<Source> Source::readProgramFile(const SourcePtr &file) {
  llvm::Expected<Program> program = readProgram(file);
  if (!program)
    return program.takeError();
  llvm::Expected<ProvedProgram> proved = proveProgram(std::move(*program));
  if (!proved)
    return proved.takeError();
  Source source(proved->schedule());
  source.writtenOut = **proved;
  source.collectives = (*proved)->collectives();
  source.hasBuffers = true;
  return source;
}

llvm::Expected<Source> Source::readTable(const SourcePtr &file, Warnings &warnings,
                                         BadTransfers badTransfers) {
  llvm::Expected<Program> written = readTorchCsv(file, warnings);
  if (!written)
    return written.takeError();
  llvm::Expected<SoundSchedule> sound = verifySchedule(written->schedule());
  if (!sound)
    return sound.takeError();

  Source source(std::move(*sound));
  if (llvm::Error error = checkWrittenOut(*written, source.schedule(), warnings)) {
    Diagnostic fault = diagnosticOf(std::move(error));
    if (badTransfers == BadTransfers::Refuse)
      return refuse(std::move(fault).note(wayToRepair(source.schedule(), *file)));
    fault.message = "replaced all communication cells, to mend this: " + fault.message;
    fault.code = Code::Repaired;
    warnings.push_back(std::move(fault));
    return source;
  }
  source.collectives = written->collectives();
  if (written->has(Op::Send))
    source.writtenOut = std::move(*written);
  return source;
}

} // namespace schedc

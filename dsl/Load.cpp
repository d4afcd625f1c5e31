#include "dsl/Load.h"

#include "compiler/formats/Files.h"
#include "dsl/Library.h"
#include "dsl/Parse.h"
#include "dsl/Squeeze.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace schedc {
namespace {

/// A CSV or a program brings its own shape. The user may repeat it, but not contradict it.
llvm::Error checkAgrees(const Shape &shape, const dsl::Arguments &arguments,
                        const SourceFile &file) {
  if (!arguments.params.empty())
    return refuse({Code::Usage, quote(file.name) + " has no params: -D is for .sched files"});
  const bool chunksAgree = !arguments.chunks || (shape.stages() % shape.ranks == 0 &&
                                                 *arguments.chunks == shape.stages() / shape.ranks);
  if (arguments.ranks.value_or(shape.ranks) == shape.ranks && chunksAgree &&
      arguments.microbatches.value_or(shape.microbatches) == shape.microbatches)
    return llvm::Error::success();
  return refuse({Code::Usage, text("{0} has {1}, which -p, -m and -v cannot change",
                                   quote(file.name), shape.str())});
}

} // namespace

llvm::Expected<Source> runScript(const dsl::Script &script, const dsl::Arguments &arguments) {
  return attempt([&] {
    SoundSchedule sound = orAbandon(verifySchedule(orAbandon(dsl::evaluate(script, arguments))));
    return Source(script.squeeze ? orAbandon(dsl::squeeze(sound, script.squeeze))
                                 : std::move(sound));
  });
}

SourceKind kindOf(const SourceFile &file) {
  const std::string extension = llvm::sys::path::extension(file.name).lower();
  if (extension == ".sched")
    return SourceKind::Script;
  if (extension == ".csv" || extension == ".tsv")
    return SourceKind::Table;
  const llvm::StringRef start = llvm::StringRef(file.text).ltrim();
  if (extension == ".json" || start.starts_with("{"))
    return SourceKind::Program;
  return start.contains('{') ? SourceKind::Script : SourceKind::Table;
}

llvm::Expected<SourcePtr> openSource(llvm::StringRef name) {
  if (const dsl::LibraryEntry *entry = dsl::findInLibrary(name))
    return entry->file();
  if (name == "-" || name.find_first_of("./") != llvm::StringRef::npos ||
      llvm::sys::fs::exists(name))
    return readTextFile(name);
  std::vector<llvm::StringRef> names;
  for (const dsl::LibraryEntry &entry : dsl::library())
    names.push_back(entry.name);
  return refuse(Diagnostic{Code::Usage, text("{0} is neither a library schedule nor a file{1}",
                                             quote(name), suggestion(name, names))}
                    .note("`schedc list` shows the library"));
}

llvm::Expected<Source> loadSource(llvm::StringRef name, const dsl::Arguments &arguments,
                                  Warnings &warnings, BadTransfers badTransfers) {
  llvm::Expected<SourcePtr> file = openSource(name);
  if (!file)
    return file.takeError();
  return readSource(*file, arguments, warnings, badTransfers);
}

llvm::Expected<Source> readSource(const SourcePtr &file, const dsl::Arguments &arguments,
                                  Warnings &warnings, BadTransfers badTransfers) {
  const SourceKind kind = kindOf(*file);
  if (kind == SourceKind::Script) {
    llvm::Expected<dsl::Script> script = dsl::parse(file);
    if (!script)
      return script.takeError();
    return runScript(*script, arguments);
  }
  llvm::Expected<Source> source = kind == SourceKind::Table
                                      ? Source::readTable(file, warnings, badTransfers)
                                      : Source::readProgramFile(file);
  if (source)
    if (llvm::Error error = checkAgrees(source->shape(), arguments, *file))
      return error;
  return source;
}

} // namespace schedc

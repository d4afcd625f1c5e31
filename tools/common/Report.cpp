#include "tools/common/Report.h"

#include "llvm/Support/WithColor.h"

#include <cstdlib>

namespace schedc {
namespace {

bool wantsColour(const llvm::raw_ostream &stream) {
  const auto isSet = [](const char *name) { return !llvm::StringRef(std::getenv(name)).empty(); };
  return !isSet("NO_COLOR") && (isSet("CLICOLOR_FORCE") || stream.has_colors());
}

llvm::json::Value toJson(const Diagnostic &diagnostic) {
  llvm::json::Object object{{"code", nameOf(diagnostic.code)},
                            {"message", diagnostic.fullMessage()}};
  if (diagnostic.where) {
    object["file"] = printable(diagnostic.where.file->name);
    object["line"] = diagnostic.where.line();
    object["column"] = diagnostic.where.column();
  }
  if (diagnostic.rank)
    object["rank"] = *diagnostic.rank;
  if (!diagnostic.action.empty())
    object["action"] = diagnostic.action;
  return object;
}

} // namespace

Report::Report() { llvm::WithColor::setAutoDetectFunction(wantsColour); }

bool Report::hasColour() const { return !isJson && wantsColour(llvm::outs()); }

llvm::Error Report::deliver(llvm::StringRef path, Writer write) {
  if (!isStandardOutput(path))
    return writeFile(path, write);
  if (!isJson)
    return write(llvm::outs());
  std::string product;
  llvm::raw_string_ostream out(product);
  if (llvm::Error error = write(out))
    return error;
  fields["output"] = std::move(product);
  return llvm::Error::success();
}

int Report::finish(llvm::Error outcome) {
  std::optional<Diagnostic> failure;
  if (outcome)
    failure = diagnosticOf(std::move(outcome));

  if (isSilent && !failure)
    return 0;

  if (isJson) {
    llvm::json::Array doubts;
    for (const Diagnostic &warning : warnings)
      doubts.push_back(toJson(warning));
    fields["ok"] = !failure;
    fields["errors"] = failure ? llvm::json::Array{toJson(*failure)} : llvm::json::Array{};
    fields["warnings"] = std::move(doubts);
    llvm::outs() << llvm::json::Value(std::move(fields)) << '\n';
  }
  llvm::outs().flush();
  const std::error_code lost = llvm::outs().error();
  llvm::outs().clear_error();
  if (lost)
    failure = {Code::Usage, "cannot write to standard output: " + lost.message()};

  if (!isJson || lost) {
    for (const Diagnostic &warning : warnings)
      warning.print(llvm::errs(), Severity::Warning);
    if (failure)
      failure->print(llvm::errs());
  }
  if (!failure)
    return 0;
  return failure->code == Code::Usage ? 2 : 1;
}

} // namespace schedc

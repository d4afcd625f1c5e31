#include "compiler/Diagnostic.h"

#include "llvm/Support/WithColor.h"

#include <array>

namespace schedc {
namespace {

class Refusal : public llvm::ErrorInfo<Refusal> {
public:
  // NOLINTNEXTLINE(readability-identifier-naming): ErrorInfo looks it up by this name.
  static inline char ID = 0;

  explicit Refusal(Diagnostic diagnostic) : diagnostic(std::move(diagnostic)) {}
  void log(llvm::raw_ostream &out) const override { diagnostic.print(out); }
  std::error_code convertToErrorCode() const override { return llvm::inconvertibleErrorCode(); }

  Diagnostic diagnostic;
};

/// A row of a CSV can be megabytes long, so only the caret's surroundings are shown.
void printExcerpt(llvm::raw_ostream &out, const Location &where) {
  constexpr size_t reach = 72;
  const llvm::StringRef before = where.before();
  const llvm::StringRef after = where.after();
  const std::string head =
      (before.size() > reach ? "..." : "") + printable(before.take_back(reach));
  const std::string tail = printable(after.take_front(reach)) + (after.size() > reach ? "..." : "");
  out << "  " << head << tail << '\n';
  out.indent(2 + columnsOf(head));
  llvm::WithColor(out, llvm::raw_ostream::GREEN, true) << '^';
  out << '\n';
}

} // namespace

llvm::StringRef nameOf(Code code) {
  static constexpr std::array names = {
      "syntax",         "malformed",   "deadlock", "mismatch",      "memory",      "limit",
      "usage",          "unsupported", "runtime",  "forward-order", "reduce-grad", "resharded",
      "local-transfer", "dialect",     "repaired", "not-finite",    "host-times"};
  static_assert(names.size() == static_cast<size_t>(Code::HostTimes) + 1);
  return names[static_cast<size_t>(code)];
}

Diagnostic Diagnostic::note(std::string line) && {
  notes.push_back(std::move(line));
  return std::move(*this);
}

std::string Diagnostic::fullMessage() const {
  std::string full = message;
  for (const std::string &line : notes)
    full += "\n" + line;
  return full;
}

std::string Diagnostic::locatedMessage() const {
  return (where ? where.str() + ": " : "") + fullMessage();
}

void Diagnostic::print(llvm::raw_ostream &out, Severity severity) const {
  if (where)
    out << where.str() << ": ";
  if (severity == Severity::Error)
    llvm::WithColor::error(out);
  else
    llvm::WithColor::warning(out);
  out << message << " [" << nameOf(code) << "]\n";
  if (where)
    printExcerpt(out, where);
  for (const std::string &line : notes)
    llvm::WithColor::note(out << "  ") << line << '\n';
}

llvm::Error refuse(Diagnostic diagnostic) {
  return llvm::make_error<Refusal>(std::move(diagnostic));
}

Diagnostic diagnosticOf(llvm::Error error) {
  Diagnostic result{Code::Usage, ""};
  llvm::handleAllErrors(std::move(error),
                        [&](Refusal &refusal) { result = std::move(refusal.diagnostic); });
  return result;
}

void abandon(Diagnostic diagnostic) { throw Abandoned(std::move(diagnostic)); }

void orAbandon(llvm::Error error) {
  if (error)
    abandon(diagnosticOf(std::move(error)));
}

Diagnostic pastLimit(int64_t limit, llvm::StringRef what, Location where) {
  return {Code::Limit, text("more than the limit of {0:N} {1}", limit, what), std::move(where)};
}

} // namespace schedc

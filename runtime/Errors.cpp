#include "runtime/Errors.h"

#include <c10/util/Exception.h>

namespace schedc {

void throwAsError(llvm::Error error) {
  const Diagnostic diagnostic = diagnosticOf(std::move(error));
  throw Error(nameOf(diagnostic.code).str(), diagnostic.locatedMessage());
}

std::string describeCurrentException() {
  const auto firstParagraph = [](llvm::StringRef message) {
    return message.split("\n\n").first.trim().str();
  };
  try {
    throw;
  } catch (const c10::Error &error) {
    return firstParagraph(error.what_without_backtrace());
  } catch (const std::exception &error) {
    return firstParagraph(error.what());
  } catch (...) {
    return "an exception of unknown type";
  }
}

} // namespace schedc

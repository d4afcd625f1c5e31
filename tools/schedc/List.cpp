#include "dsl/Library.h"
#include "tools/common/TextTable.h"
#include "tools/schedc/Commands.h"

namespace schedc {

llvm::Error runList(Report &report) {
  TextTable table("ll");
  llvm::json::Array schedules;
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    table.addRow({entry.name.str(), entry.summary().str()});
    schedules.push_back(llvm::json::Object{
        {"name", entry.name}, {"summary", entry.summary()}, {"text", entry.text}});
  }
  table.print(report.words());
  report.fields["schedules"] = std::move(schedules);
  return llvm::Error::success();
}

} // namespace schedc

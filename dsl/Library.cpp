#include "dsl/Library.h"

#include <algorithm>
#include <array>

namespace schedc::dsl {

SourcePtr LibraryEntry::file() const {
  return std::make_shared<const SourceFile>(SourceFile{name.str() + ".sched", text.str()});
}

llvm::ArrayRef<LibraryEntry> library() {
  static constexpr auto entries = std::to_array<LibraryEntry>({
#include "dsl/Library.inc"
  });
  return entries;
}

const LibraryEntry *findInLibrary(llvm::StringRef name) {
  const llvm::ArrayRef<LibraryEntry> entries = library();
  const auto *found = std::ranges::find(entries, name, &LibraryEntry::name);
  return found == entries.end() ? nullptr : found;
}

} // namespace schedc::dsl

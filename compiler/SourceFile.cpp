#include "compiler/SourceFile.h"

#include "compiler/Text.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

int Location::line() const {
  return 1 + static_cast<int>(llvm::StringRef(file->text).take_front(offset).count('\n'));
}

int Location::column() const {
  const auto startsCharacter = [](char byte) { return (byte & 0xC0) != 0x80; };
  return 1 + static_cast<int>(llvm::count_if(before(), startsCharacter));
}

llvm::StringRef Location::before() const {
  const llvm::StringRef head = llvm::StringRef(file->text).take_front(offset);
  return head.substr(head.rfind('\n') + 1);
}

llvm::StringRef Location::after() const {
  return llvm::StringRef(file->text).substr(offset).split('\n').first;
}

std::string Location::str() const {
  return text("{0}:{1}:{2}", printable(file->name), line(), column());
}

Location locate(const SourcePtr &file, llvm::StringRef part) {
  return {file, static_cast<uint32_t>(part.data() - file->text.data())};
}

} // namespace schedc

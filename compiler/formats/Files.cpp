#include "compiler/formats/Files.h"

#include "compiler/Limits.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Signals.h"

#include <algorithm>

namespace schedc {
namespace {

namespace fs = llvm::sys::fs;

bool convertToUtf8(std::string &bytes) {
  const llvm::ArrayRef<char> given(bytes.data(), bytes.size());
  if (!llvm::hasUTF16ByteOrderMark(given))
    return true;
  std::string converted;
  const bool isValid = llvm::convertUTF16ToUTF8String(given, converted);
  bytes = std::move(converted);
  return isValid;
}

void normalizeLineEnds(std::string &text) {
  size_t kept = text.find('\r');
  if (kept == std::string::npos)
    return;
  for (size_t index = kept; index < text.size(); ++index)
    if (text[index] != '\r' || text[index + 1] != '\n')
      text[kept++] = text[index] == '\r' ? '\n' : text[index];
  text.resize(kept);
}

llvm::Error cannot(llvm::StringRef verb, llvm::StringRef path, const std::string &why) {
  return refuse({Code::Usage, text("cannot {0} {1}: {2}", verb, quote(path), why)});
}

llvm::Error writeThrough(llvm::raw_fd_ostream &out, llvm::StringRef path, Writer write) {
  llvm::Error error = write(out);
  out.flush();
  const std::error_code status = out.error();
  out.clear_error();
  if (error || !status)
    return error;
  return cannot("write", path, status.message());
}

/// Writes a draft beside `target` and renames it. Errors name `path`, as the user spelt it.
/// LLVM's TempFile would take each '%' in the folder's name for a random digit.
llvm::Error replace(llvm::StringRef target, llvm::StringRef path, Writer write) {
  llvm::SmallString<128> draft = llvm::sys::path::parent_path(target);
  llvm::sys::path::append(draft, text(".schedc-{0}.tmp", llvm::sys::Process::GetRandomNumber()));
  int descriptor = 0;
  if (const std::error_code status = fs::openFileForWrite(draft, descriptor, fs::CD_CreateNew))
    return cannot("write", path, status.message());
  llvm::sys::RemoveFileOnSignal(draft);
  const auto cleanUp = llvm::make_scope_exit([&] {
    std::ignore = fs::remove(draft);
    llvm::sys::DontRemoveFileOnSignal(draft);
  });

  if (const llvm::ErrorOr<fs::perms> old = fs::getPermissions(target))
    std::ignore = fs::setPermissions(descriptor, *old);
  llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/false);
  llvm::Error error = writeThrough(out, path, write);
  std::error_code status = fs::closeFile(descriptor);
  if (error)
    return error;
  if (!status)
    status = fs::rename(draft, target);
  return status ? cannot("write", path, status.message()) : llvm::Error::success();
}

} // namespace

llvm::Expected<SourcePtr> decodeText(std::string name, std::string bytes) {
  // UTF-32, and UTF-16 with no mark, are full of zero bytes.
  if (!convertToUtf8(bytes) || bytes.find('\0') != std::string::npos)
    return refuse(
        {Code::Syntax,
         quote(name) +
             " is not text in UTF-8, or in UTF-16 with a byte-order mark: save it as UTF-8"});
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  size_t marked = 0;
  while (std::string_view(bytes).substr(marked).starts_with(mark))
    marked += mark.size();
  bytes.erase(0, marked);
  normalizeLineEnds(bytes);
  return std::make_shared<const SourceFile>(SourceFile{std::move(name), std::move(bytes)});
}

llvm::Expected<SourcePtr> readTextFile(llvm::StringRef path) {
  const bool isStandardInput = path == "-";
  llvm::Expected<fs::file_t> file =
      isStandardInput ? fs::getStdinHandle() : fs::openNativeFileForRead(path);
  if (!file)
    return cannot("read", path, llvm::toString(file.takeError()));
  const auto closer = llvm::make_scope_exit([&] {
    if (!isStandardInput)
      std::ignore = fs::closeFile(*file);
  });

  const auto tooLarge = [&] {
    return refuse(pastLimit(limits::fileBytes, "bytes in " + quote(path)));
  };
  fs::file_status status;
  const uint64_t expected = fs::status(*file, status) ? 0 : status.getSize();
  if (expected > limits::fileBytes)
    return tooLarge();

  std::string bytes;
  bytes.reserve(expected);
  std::vector<char> chunk(size_t{1} << 16);
  while (true) {
    llvm::Expected<size_t> count = fs::readNativeFile(*file, chunk);
    if (!count)
      return cannot("read", path, llvm::toString(count.takeError()));
    if (*count == 0)
      return decodeText(isStandardInput ? "<stdin>" : path.str(), std::move(bytes));
    if (bytes.size() + *count > limits::fileBytes)
      return tooLarge();
    bytes.append(chunk.data(), *count);
  }
}

llvm::Error writeFile(llvm::StringRef path, Writer write) {
  // A link keeps pointing at its file.
  llvm::SmallString<128> target;
  const bool isReplaceable =
      !fs::real_path(path, target) && fs::is_regular_file(target) && fs::can_write(target);
  if (path != "-" && (isReplaceable || !fs::exists(path)))
    return replace(isReplaceable ? target.str() : path, path, write);
  std::error_code status;
  llvm::raw_fd_ostream out(path, status);
  return status ? cannot("write", path, status.message()) : writeThrough(out, path, write);
}

llvm::Error checkWritable(llvm::StringRef path) {
  if (path.empty() || path == "-")
    return llvm::Error::success();
  llvm::SmallString<128> folder = llvm::sys::path::parent_path(path);
  // With the dot, an empty parent is the current folder, and one that is a plain file fails.
  llvm::sys::path::append(folder, ".");
  const std::error_code status =
      fs::is_directory(path)
          ? std::make_error_code(std::errc::is_a_directory)
          : fs::access(fs::exists(path) ? path : folder.str(), fs::AccessMode::Write);
  return status ? cannot("write", path, status.message()) : llvm::Error::success();
}

} // namespace schedc

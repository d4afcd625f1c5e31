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

using namespace std::string_view_literals;
namespace fs = llvm::sys::fs;

struct Encoding {
  size_t width = 1;
  bool isBigEndian = false;
};

/// Without a mark, the zero bytes of the first character tell: every format starts in ASCII.
Encoding detectEncoding(std::string_view bytes) {
  if (bytes.starts_with("\0\0"sv))
    return {4, true};
  if (bytes.size() >= 4 && bytes.substr(2, 2) == "\0\0"sv)
    return {4, false};
  if (bytes.starts_with("\xFE\xFF") || bytes.starts_with('\0'))
    return {2, true};
  if (bytes.starts_with("\xFF\xFE") || (bytes.size() >= 2 && bytes[1] == '\0'))
    return {2, false};
  return {};
}

template <typename Unit> std::vector<Unit> unitsOf(std::string_view bytes, bool isBigEndian) {
  std::vector<Unit> units(bytes.size() / sizeof(Unit));
  for (size_t at = 0; at < units.size() * sizeof(Unit); ++at) {
    const size_t place = isBigEndian ? sizeof(Unit) - 1 - at % sizeof(Unit) : at % sizeof(Unit);
    units[at / sizeof(Unit)] |= static_cast<Unit>(static_cast<unsigned char>(bytes[at]))
                                << (8 * place);
  }
  return units;
}

bool convertToUtf8(std::string &bytes) {
  const auto [width, isBigEndian] = detectEncoding(bytes);
  if (width == 1)
    return true;
  std::string result;
  const bool isValid =
      bytes.size() % width == 0 &&
      (width == 2
           ? llvm::convertUTF16ToUTF8String(unitsOf<llvm::UTF16>(bytes, isBigEndian), result)
           : llvm::convertUTF32ToUTF8String(unitsOf<llvm::UTF32>(bytes, isBigEndian), result));
  bytes = std::move(result);
  return isValid;
}

void normalizeLineEnds(std::string &text) {
  size_t kept = text.find('\r');
  if (kept == std::string::npos)
    return;
  for (size_t at = kept; at < text.size(); ++at)
    if (text[at] != '\r' || text[at + 1] != '\n')
      text[kept++] = text[at] == '\r' ? '\n' : text[at];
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
  if (!convertToUtf8(bytes) || bytes.find('\0') != std::string::npos)
    return refuse({Code::Syntax, quote(name) + " is not text in UTF-8 or UTF-16"});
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

} // namespace schedc

#include "compiler/formats/Files.h"

#include "compiler/Limits.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"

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

} // namespace

llvm::Expected<SourcePtr> decodeText(std::string name, std::string bytes) {
  if (!convertToUtf8(bytes) || bytes.find('\0') != std::string::npos)
    return refuse({Code::Syntax, quote(name) + " is not text in UTF-8 or UTF-16"});
  while (bytes.starts_with("\xEF\xBB\xBF"))
    bytes.erase(0, 3);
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
  if (path == "-" || (fs::exists(path) && !fs::is_regular_file(path))) {
    std::error_code status;
    llvm::raw_fd_ostream out(path, status);
    return status ? cannot("write", path, status.message()) : writeThrough(out, path, write);
  }

  // A link keeps pointing at its file, and a file keeps its permissions.
  llvm::SmallString<128> target;
  if (fs::real_path(path, target))
    target = path;
  const llvm::ErrorOr<fs::perms> old = fs::getPermissions(target);
  llvm::Expected<fs::TempFile> draft =
      fs::TempFile::create(target + ".%%%%%%.tmp", old ? *old : fs::all_read | fs::all_write);
  if (!draft)
    return cannot("write", path, llvm::toString(draft.takeError()));

  llvm::raw_fd_ostream out(draft->FD, /*shouldClose=*/false);
  if (llvm::Error error = writeThrough(out, path, write)) {
    llvm::consumeError(draft->discard());
    return error;
  }
  if (llvm::Error error = draft->keep(target))
    return cannot("write", path, llvm::toString(std::move(error)));
  return llvm::Error::success();
}

} // namespace schedc

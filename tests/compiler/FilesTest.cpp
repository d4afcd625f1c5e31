#include "tests/support/Files.h"
#include "compiler/Limits.h"
#include "tests/support/Schedules.h"

#include <filesystem>

namespace schedc::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

llvm::Error writeText(const std::string &path, llvm::StringRef words) {
  return writeFile(path, [&](llvm::raw_ostream &out) {
    out << words;
    return llvm::Error::success();
  });
}

TEST(Decoding, EveryEncodingGivesTheSameText) {
  for (const std::string &bytes :
       {"aé"s, "\xEF\xBB\xBF"s + "aé", "\xFF\xFE"s + "a\0\xE9\0"s, "\xFE\xFF\0a\0\xE9"s})
    EXPECT_EQ(fileOf("a", bytes)->text, "aé") << testing::PrintToString(bytes);
}

TEST(Decoding, EveryLineEndIsANewline) {
  EXPECT_EQ(fileOf("a", "1\r\n2\r3\n4\r")->text, "1\n2\n3\n4\n");
}

TEST(Decoding, OtherEncodingsAndBinaryFilesAreRefused) {
  for (const std::string &bytes :
       {"a\0\xE9\0"s, "\0a\0\xE9"s, "\xFF\xFE\0\0a\0\0\0"s, "\0\0\xFE\xFF\0\0\0a"s, "\0\0\0a"s,
        "PK\x03\x04\0\0"s, "\xFF\xFE"s + "a\0b"s, "\xFF\xFE\x01\xD8"s})
    EXPECT_EQ(verdictOf(decodeText("a", bytes)),
              "syntax: 'a' is not text in UTF-8, or in UTF-16 with a byte-order mark: save it as "
              "UTF-8");
}

TEST(Reading, AFilePastTheLimitIsRefusedUnread) {
  const ScratchFolder folder;
  fs::resize_file(folder.write("sparse", ""), limits::fileBytes + 1);
  EXPECT_THAT(verdictOf(readTextFile(folder.path("sparse"))),
              StartsWith("limit: more than the limit of 1,073,741,824 bytes in "));
  EXPECT_THAT(verdictOf(readTextFile(folder.path())), testing::EndsWith("': Is a directory"));
}

TEST(Writing, AFailureLeavesTheOldFileAndNothingElse) {
  const ScratchFolder folder;
  const auto failHalfway = [](llvm::raw_ostream &out) {
    out << std::string(100'000, 'x');
    return refuse({Code::Limit, "halfway"});
  };
  const std::string old = folder.write("old", "kept");
  EXPECT_EQ(verdictOf(writeFile(old, failHalfway)), "limit: halfway");
  EXPECT_EQ(verdictOf(writeFile(folder.path("new"), failHalfway)), "limit: halfway");
  EXPECT_EQ(readAll(old), "kept");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Writing, KeepsLinksAndPermissions) {
  const ScratchFolder folder;
  const std::string file = folder.write("file", "old");
  fs::permissions(file, fs::perms(0660));
  fs::create_symlink(file, folder.path("link"));
  EXPECT_EQ(verdictOf(writeText(folder.path("link"), "new")), "ok");
  EXPECT_EQ(readAll(file), "new");
  EXPECT_EQ(fs::status(file).permissions(), fs::perms(0660));
}

TEST(Writing, TakesAnyName) {
  const ScratchFolder folder;
  fs::create_directory(folder.path("50%"));
  for (const std::string &name : {"50%/50%.csv"s, std::string(255, 'n')}) {
    EXPECT_EQ(verdictOf(writeText(folder.path(name), "text")), "ok");
    EXPECT_EQ(readAll(folder.path(name)), "text");
  }
}

TEST(Writing, SaysWhyItCannot) {
  const ScratchFolder folder;
  EXPECT_THAT(verdictOf(writeText(folder.path("absent/file"), "")),
              testing::EndsWith("absent/file': No such file or directory"));
  EXPECT_EQ(verdictOf(writeText("/dev/full", "text")),
            "usage: cannot write '/dev/full': No space left on device");
}

TEST(Writing, ABadPathIsKnownBeforehand) {
  const ScratchFolder folder;
  for (const std::string &path :
       {folder.path("absent/file"), folder.write("file", "") + "/below", folder.path()}) {
    EXPECT_THAT(verdictOf(checkWritable(path)), StartsWith("usage: cannot write"));
    EXPECT_EQ(verdictOf(checkWritable(path)), verdictOf(writeText(path, "")));
  }
  EXPECT_EQ(verdictOf(checkWritable(folder.path("new"))), "ok");
  EXPECT_EQ(verdictOf(checkWritable(folder.path("file"))), "ok");
}

TEST(Quoting, UsersTextCannotDriveATerminal) {
  EXPECT_EQ(quote("a\x1B[2J\xC2\x9B\xFF\tb"), "'a?[2J?\uFFFD b'");
  EXPECT_EQ(quote(std::string(300, 'a')), "'" + std::string(200, 'a') + "...'");
}

} // namespace
} // namespace schedc::test

#include "compiler/formats/Version.h"

#include "compiler/formats/JsonReader.h"

namespace schedc {

void FormatVersion::check(int64_t found, Location where) const {
  if (found > current)
    abandon(Diagnostic{
        Code::Syntax,
        text("this {0} is in format version {1}, and this schedc reads up to version {2}", noun,
             found, current),
        std::move(where)}
                .note("use a later schedc"));
}

int FormatVersion::checkMemberOf(const SourcePtr &file) const {
  JsonReader json(file);
  if (!json.seekMember("version"))
    return 0;
  const Location where = json.here();
  const int version = json.readInteger(1, INT32_MAX);
  check(version, where);
  return version;
}

int FormatVersion::requireMemberOf(const SourcePtr &file) const {
  const int version = checkMemberOf(file);
  if (version == 0)
    JsonReader::fail({file}, text("a {0} needs a \"version\", such as 1", noun));
  return version;
}

} // namespace schedc

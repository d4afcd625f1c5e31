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

bool FormatVersion::checkMemberOf(const SourcePtr &file) const {
  JsonReader json(file);
  if (!json.seekMember("version"))
    return false;
  const Location where = json.here();
  check(json.readInteger(1, INT32_MAX), where);
  return true;
}

void FormatVersion::requireMemberOf(const SourcePtr &file) const {
  if (!checkMemberOf(file))
    JsonReader::fail({file}, text("a {0} needs \"version\": {1}", noun, current));
}

} // namespace schedc

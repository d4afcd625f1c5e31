#include "planner/launch/Arguments.h"

#include "planner/request/Flags.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {

using llvm::StringRef;

Arguments::Arguments(SourcePtr script, Warnings &warnings)
    : file(std::move(script)), warnings(warnings) {
  for (const ScriptFlag &flag : readScript(file, warnings))
    occurrences[flag.name].push_back(flag);
  if (occurrences.empty())
    abandon({Code::Syntax, "this file has no flags, such as --seq-length 4096", {file}});
}

const ScriptFlag *Arguments::find(StringRef name) {
  const bool isFirstTime = asked.insert(name).second;
  if (!mentions(name))
    return nullptr;
  const std::vector<ScriptFlag> &all = occurrences[name];
  const ScriptFlag &last = all.back();
  if (last.isConditional && isFirstTime) {
    if (llvm::any_of(all, [&](const ScriptFlag &other) { return other.values != last.values; }))
      fail(name, "has several values, and a condition chooses among them: keep only one");
    if (all.size() == 1)
      warn(name, "stands under a condition, which is taken to hold", Code::Usage);
  }
  return &last;
}

const std::string &Arguments::textOf(StringRef name, const ScriptWord &value) const {
  if (!value.unknown.empty())
    abandon(Diagnostic{Code::Syntax,
                       text("{0} depends on {1}, which only a run of the script would know", name,
                            quote(value.unknown)),
                       placeOf(name)}
                .note("write its value into the file, or give the setting on the command line"));
  return value.text;
}

bool Arguments::isKnown(StringRef name) const {
  if (!mentions(name))
    return false;
  const ScriptFlag &last = occurrences.at(name).back();
  return !last.isConditional && !last.values.empty() && last.values.front().unknown.empty();
}

bool Arguments::has(StringRef name) {
  const ScriptFlag *flag = find(name);
  return flag && (flag->values.empty() ||
                  !StringRef(flag->values.front().text).equals_insensitive("false"));
}

std::optional<std::string> Arguments::word(StringRef name) {
  const ScriptFlag *flag = find(name);
  if (!flag)
    return std::nullopt;
  if (flag->values.empty())
    fail(name, "needs a value");
  // A string that is meant for `eval` has a second layer of quotes and backslashes, and the
  // item of a Python list has a comma or a bracket after it.
  std::string value = textOf(name, flag->values.front());
  std::erase_if(value, [](char character) { return StringRef("\\\"'").contains(character); });
  return StringRef(value).rtrim(StringRef(value).contains('[') ? "," : ",]").str();
}

std::optional<int> Arguments::count(StringRef name, int least, int most) {
  const std::optional<std::string> value = word(name);
  if (!value)
    return std::nullopt;
  llvm::Expected<int> result = attempt([&] { return readCount(name, *value, least, most); });
  if (!result)
    abandon({Code::Syntax, diagnosticOf(result.takeError()).message, placeOf(name)});
  return *result;
}

std::optional<std::string> Arguments::choice(StringRef name, llvm::ArrayRef<StringRef> choices) {
  std::optional<std::string> value = word(name);
  if (value && !llvm::is_contained(choices, *value))
    fail(name, text("takes {0}, not {1}", llvm::join(choices, "|"), quote(*value)));
  return value;
}

std::vector<std::string> Arguments::list(StringRef name) {
  llvm::SmallVector<StringRef> items;
  if (const ScriptFlag *flag = find(name))
    for (const ScriptWord &value : flag->values)
      llvm::SplitString(textOf(name, value), items, " \t\n,[]\"'");
  return {items.begin(), items.end()};
}

void Arguments::fail(StringRef name, StringRef predicate, Code code) const {
  abandon({code, text("{0} {1}", name, predicate), placeOf(name)});
}

void Arguments::warn(StringRef name, StringRef predicate, Code code) {
  warnings.push_back({code, text("{0} {1}", printable(name), predicate), placeOf(name)});
}

Location Arguments::placeOf(StringRef name) const {
  return mentions(name) ? occurrences.at(name).back().where : Location{file};
}

void Arguments::warnOfMisspellings() {
  // Short names are too often near each other, as --fp4-format and --fp8-format are.
  constexpr size_t shortestName = 14;
  constexpr unsigned mostEdits = 2;
  std::vector<StringRef> names(occurrences.keys().begin(), occurrences.keys().end());
  llvm::sort(names);
  for (const StringRef name : names)
    for (const StringRef known : asked.keys())
      if (known.size() >= shortestName && !asked.contains(name) &&
          name.edit_distance(known, true, mostEdits) <= mostEdits)
        warn(name, text("is passed over; did you mean {0}?", known), Code::Usage);
}

} // namespace schedc::planner

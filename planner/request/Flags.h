// How a request is filled in from words. The command and Python both go through these, so they
// take the same values and refuse the same mistakes.
#pragma once

#include "planner/Training.h"

#include "llvm/ADT/StringExtras.h"

#include <functional>

namespace schedc::planner {

/// It refers to a member of a request, and so must not outlive that.
struct Flag {
  enum class Form : uint8_t {
    Value,
    /// If it stands bare, its word is empty.
    OptionalValue,
    /// `--name` gives the word "true", and `--no-name` gives "false".
    Switch,
  };

  std::string name;
  /// What `--help` calls its value.
  std::string valueName;
  std::string help;
  /// Stores a word, or abandons.
  std::function<void(llvm::StringRef)> store;
  Form form = Form::Value;
};

using Flags = std::vector<Flag>;

/// Requires that `flags` has one of this name.
Flag &flagNamed(Flags &flags, llvm::StringRef name);

/// Abandons unless `word` is a whole number within the range.
int readCount(llvm::StringRef name, llvm::StringRef word, int least = 1, int most = mostCount);

Flag wordFlag(const char *name, const char *valueName, std::string &word, std::string help);

/// `Count` is `int`, or an optional one.
template <typename Count>
Flag countFlag(const char *name, Count &count, std::string help, int least = 1,
               int most = mostCount) {
  return {name, "N", std::move(help),
          [=, &count](llvm::StringRef word) { count = readCount(name, word, least, most); }};
}

/// `Switch` is `bool`, or an optional one.
template <typename Switch> Flag switchFlag(const char *name, Switch &isOn, std::string help) {
  return {name, "", std::move(help), [&isOn](llvm::StringRef word) { isOn = word == "true"; },
          Flag::Form::Switch};
}

/// For an enumeration that has `namesOf`.
template <typename Enum>
Flag choiceFlag(const char *name, std::optional<Enum> &choice, std::string help) {
  const std::string words = llvm::join(namesOf(Enum()), "|");
  return {name, words, std::move(help), [=, &choice](llvm::StringRef word) {
            choice = valueNamed<Enum>(word);
            if (!choice)
              abandon(
                  {Code::Usage, text("{0}: expected {1}, found {2}", name, words, quote(word))});
          }};
}

/// Lets `flag` also stand without a value, which sets `standsBare`.
void allowBare(Flag &flag, bool &standsBare, llvm::StringRef meaning);

} // namespace schedc::planner

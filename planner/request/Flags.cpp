#include "planner/request/Flags.h"

#include "compiler/formats/Numbers.h"

namespace schedc::planner {

using llvm::StringRef;

Flag &flagNamed(Flags &flags, StringRef name) {
  const auto flag = std::ranges::find(flags, name, &Flag::name);
  assert(flag != flags.end() && "the request has no such flag");
  return *flag;
}

int readCount(StringRef name, StringRef word, int least, int most) {
  const int64_t count = orAbandon(readInteger(name, word));
  if (count < least || count > most)
    abandon({Code::Usage,
             text("{0}: must be from {1} to {2}, but it is {3}", name, least, most, count)});
  return static_cast<int>(count);
}

Flag wordFlag(const char *name, const char *valueName, std::string &word, std::string help) {
  return {name, valueName, std::move(help), [&word](StringRef given) { word = given; }};
}

void allowBare(Flag &flag, bool &standsBare, StringRef meaning) {
  flag.form = Flag::Form::OptionalValue;
  flag.help += text(". With no value: {0}", meaning);
  flag.store = [&standsBare, store = std::move(flag.store)](StringRef word) {
    if (word.empty())
      standsBare = true;
    else
      store(word);
  };
}

} // namespace schedc::planner

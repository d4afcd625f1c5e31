#include "planner/launch/ReadScript.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

constexpr size_t mostBytes = 1 << 20;
/// A longer value counts as unknown, so that variables which repeat each other cannot fill memory.
constexpr size_t longestVariable = 1024;

bool isNameCharacter(char character) { return llvm::isAlnum(character) || character == '_'; }

bool isFlag(StringRef word) {
  return word.size() > 2 && word.starts_with("--") && llvm::isAlpha(word[2]);
}

bool holdsFlags(StringRef string) {
  for (size_t at = string.find("--"); at != StringRef::npos; at = string.find("--", at + 1))
    if (isFlag(string.substr(at)) && (at == 0 || llvm::isSpace(string[at - 1])))
      return true;
  return false;
}

/// "$@", "${MORE[@]}" and "$EXTRA_ARGS" stand for further flags, and not for a value.
bool soundsLikeFlags(StringRef variable) {
  const std::string name = variable.rtrim('}').upper();
  return llvm::any_of(std::array{"@", "*", "]", "ARGS", "OPTS", "OPTIONS", "FLAGS"},
                      [&](StringRef end) { return StringRef(name).ends_with(end); });
}

bool isOneOf(StringRef word, std::initializer_list<StringRef> words) {
  return llvm::is_contained(words, word);
}

class Reader {
public:
  Reader(const SourcePtr &file, Warnings &warnings) : file(file), warnings(warnings) {}

  std::vector<ScriptFlag> run() {
    readCommands(file->text);
    return std::move(flags);
  }

private:
  struct Word : ScriptWord {
    /// It is a string of flags or a variable that has some, and so is no value.
    bool hasFlags = false;
  };

  void readCommands(StringRef rest) {
    bool startsCommand = true;
    while (!rest.empty()) {
      if (skipBlank(rest))
        continue;
      if (rest.consume_front("\n") || rest.consume_front(";")) {
        startsCommand = true;
        isChained = isPrinting = false;
        // A list may have each word on a line of its own.
        takesValues = takesValues && flags.back().values.empty();
      } else if (rest.consume_front("&&") || rest.consume_front("||")) {
        startsCommand = isChained = true;
        takesValues = isPrinting = false;
      } else if (!startsCommand || !readAssignment(rest)) {
        const Location where = locate(file, rest);
        Word word = readWord(rest);
        startsCommand = startsCommand && noteKeyword(word.text);
        take(std::move(word), where);
      }
    }
  }

  /// The same for a string that holds flags, which will be split into words when it is used.
  void readFlagsIn(StringRef rest) {
    ++stringDepth;
    while (!rest.empty()) {
      if (skipBlank(rest) || rest.consume_front("\n") || rest.consume_front(";"))
        continue;
      const Location where = locate(file, rest);
      take(readWord(rest), where);
    }
    --stringDepth;
  }

  /// Skips a space, a comment, or a backslash with the end of its line.
  static bool skipBlank(StringRef &rest) {
    if (rest.front() == '#')
      rest = rest.drop_until([](char character) { return character == '\n'; });
    else if (rest.front() == '\\' && rest.drop_front().ltrim(" \t").starts_with("\n"))
      rest = rest.split('\n').second;
    else if (llvm::isSpace(rest.front()) && rest.front() != '\n')
      rest = rest.drop_front();
    else
      return false;
    return true;
  }

  /// Returns whether a command may still start after `word`.
  bool noteKeyword(StringRef word) {
    if (isOneOf(word, {"if", "case", "for", "while", "until"}))
      ++conditions;
    if (isOneOf(word, {"fi", "esac", "done"}) && conditions > 0)
      --conditions;
    isPrinting = isOneOf(word, {"echo", "printf"});
    const bool isBranch = conditions > 0 && word.ends_with(")");
    return isBranch || isOneOf(word, {"then", "else", "do", "export", "local", "readonly", "{"});
  }

  bool readAssignment(StringRef &rest) {
    const StringRef name = rest.take_while(isNameCharacter);
    StringRef after = rest.drop_front(name.size());
    const bool appends = after.consume_front("+");
    if (name.empty() || !after.consume_front("="))
      return false;
    rest = after;
    takesValues = false;
    const Location where = locate(file, rest);
    Word value = rest.consume_front("(") ? Word{{}, true} : readWord(rest);
    if (isFlag(value.text)) {
      take(value, where);
      value.hasFlags = true;
    }
    if (value.hasFlags)
      listsOfFlags.insert(name);
    if (appends || isConditional() || !value.unknown.empty() || value.text.size() > longestVariable)
      variables.erase(name);
    else
      variables[name] = value.text;
    return true;
  }

  /// `|` and `(` are part of a word here, since layout strings are often written without quotes.
  Word readWord(StringRef &rest) {
    Word word;
    int parentheses = 0;
    while (!rest.empty() && !llvm::isSpace(rest.front()) && rest.front() != ';') {
      const char character = rest.front();
      if (character == '"' || character == '\'') {
        readQuoted(rest, word);
      } else if (character == '$' || character == '`') {
        readExpansion(rest, word);
      } else if (character == '\\' && rest.drop_front().ltrim(" \t").starts_with("\n")) {
        break;
      } else {
        rest.consume_front("\\");
        parentheses += (character == '(') - (character == ')');
        word.text += rest.take_front();
        rest = rest.substr(1);
      }
    }
    endsArray = parentheses < 0 && StringRef(word.text).ends_with(")");
    return word;
  }

  void readQuoted(StringRef &rest, Word &word) {
    const char mark = rest.front();
    size_t end = 1;
    while (end < rest.size() && rest[end] != mark)
      end += mark == '"' && rest[end] == '\\' ? 2 : 1;
    if (end >= rest.size() && stringDepth == 0)
      abandon({Code::Syntax, "this quote is never closed", locate(file, rest)});
    StringRef inside = rest.slice(1, end);
    rest = rest.substr(end + 1);

    if (holdsFlags(inside)) {
      readFlagsIn(inside);
      word.hasFlags = true;
      return;
    }
    while (!inside.empty()) {
      if (mark == '"' && (inside.front() == '$' || inside.front() == '`')) {
        readExpansion(inside, word);
      } else {
        word.text += inside.front();
        inside = inside.drop_front();
      }
    }
  }

  /// The length of the `$NAME`, `${...}`, `$(...)` or `...` in backticks that `rest` starts with.
  static size_t expansionLength(StringRef rest) {
    if (rest.front() == '`')
      return std::min(rest.find('`', 1), rest.size() - 1) + 1;
    if (!rest.starts_with("${") && !rest.starts_with("$(")) {
      const size_t name = rest.drop_front().take_while(isNameCharacter).size();
      return 1 + (name > 0 ? name : rest.substr(1, 1).find_first_of("@*#?") == 0);
    }
    size_t end = 1;
    for (int depth = 0; end < rest.size() && (depth > 0 || end == 1); ++end)
      depth += StringRef("{(").contains(rest[end]) - StringRef("})").contains(rest[end]);
    return end;
  }

  void readExpansion(StringRef &rest, Word &word) {
    const StringRef written = rest.take_front(expansionLength(rest));
    rest = rest.drop_front(written.size());
    const StringRef inside = written.drop_front().trim("{}");
    if (listsOfFlags.contains(inside.take_while(isNameCharacter)))
      word.hasFlags = true;
    else if (const auto variable = variables.find(inside); variable != variables.end())
      word.text += variable->second;
    else if (word.unknown.empty() && !written.starts_with("`#"))
      word.unknown = written;
  }

  void take(Word word, const Location &where) {
    const bool isLast = std::exchange(endsArray, false);
    if (isLast)
      word.text.pop_back();
    if (isPrinting)
      return;
    if (word.hasFlags) {
      takesValues = takesValues && flags.back().values.empty();
    } else if (isFlag(word.text)) {
      addFlag(word, where);
    } else if (word.text.empty() && soundsLikeFlags(word.unknown)) {
      warnings.push_back(
          {Code::Usage, text("any flags in {0} are not read", quote(word.unknown)), where});
      takesValues = false;
    } else if (takesValues && !(word.text.empty() && word.unknown.empty())) {
      flags.back().values.push_back({word.text, word.unknown});
    }
    takesValues = takesValues && !isLast;
  }

  /// Also as `--name=value`, and as `--name:` in YAML.
  void addFlag(const Word &word, const Location &where) {
    const auto [written, value] = StringRef(word.text).split('=');
    std::string name = written.rtrim(':').str();
    std::ranges::replace(name, '_', '-');
    flags.push_back({std::move(name), {}, where, isConditional()});
    if (StringRef(word.text).contains('='))
      flags.back().values.push_back({value.str(), word.unknown});
    takesValues = true;
  }

  bool isConditional() const { return conditions > 0 || isChained; }

  const SourcePtr &file;
  Warnings &warnings;
  std::vector<ScriptFlag> flags;
  llvm::StringMap<std::string> variables;
  llvm::StringSet<> listsOfFlags;
  /// How many `if`, `case` and loops are open.
  int conditions = 0;
  int stringDepth = 0;
  bool isChained = false;
  bool isPrinting = false;
  /// Whether the next word belongs to the last flag.
  bool takesValues = false;
  /// Whether the word just read ends in the `)` of an array.
  bool endsArray = false;
};

} // namespace

std::vector<ScriptFlag> readScript(const SourcePtr &file, Warnings &warnings) {
  if (file->text.size() > mostBytes)
    abandon(pastLimit(mostBytes, "bytes in a launch script", {file}));
  return Reader(file, warnings).run();
}

} // namespace schedc::planner

#include "planner/models/Value.h"

#include "compiler/Limits.h"
#include "compiler/formats/JsonReader.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {
namespace {

namespace json = llvm::json;
using llvm::StringRef;

/// The text as llvm::json can take it: not too deep for its recursion, and with Python's two
/// words respelt at their own length, so that places hold.
std::string strictText(const SourcePtr &file) {
  std::string strict = file->text;
  int64_t depth = 0;
  bool isInString = false;
  for (size_t offset = 0; offset < strict.size(); ++offset) {
    const StringRef rest = StringRef(file->text).drop_front(offset);
    if (rest[0] == '"')
      isInString = !isInString;
    else if (isInString)
      offset += rest[0] == '\\' ? 1 : 0;
    else if (rest[0] == '{' || rest[0] == '[')
      ++depth;
    else if (rest[0] == '}' || rest[0] == ']')
      --depth;
    else if (rest.starts_with("Infinity"))
      strict.replace(offset, 8, "1e999999");
    else if (rest.starts_with("NaN"))
      strict.replace(offset, 3, "\"?\"");
    if (depth > limits::nesting)
      abandon(pastLimit(limits::nesting, "levels of nesting", {file}));
  }
  return strict;
}

json::Value parseObject(const SourcePtr &file) {
  llvm::Expected<json::Value> value = json::parse(strictText(file));
  if (!value) {
    // LLVM words it "[line:column, byte=offset]: reason".
    const std::string message = llvm::toString(value.takeError());
    const auto [place, reason] = StringRef(message).split("]: ");
    uint32_t offset = 0;
    place.split("byte=").second.getAsInteger(10, offset);
    JsonReader::fail({file, offset}, "this is not JSON: " + printable(reason.lower()));
  }
  if (!value->getAsObject())
    JsonReader::fail({file}, "expected an object, as in a Hugging Face config.json");
  return std::move(*value);
}

std::string describe(const json::Value &value) {
  if (const std::optional<double> amount = value.getAsNumber())
    return number(*amount);
  if (const std::optional<StringRef> word = value.getAsString())
    return quote(*word);
  if (const json::Array *list = value.getAsArray())
    return text("a list of {0}", list->size());
  return value.getAsObject() ? "an object" : text("{0}", value);
}

} // namespace

JsonFile::JsonFile(SourcePtr source) : source(std::move(source)), root(parseObject(this->source)) {}

Location JsonFile::placeOf(StringRef path) const {
  JsonReader reader(source);
  Location place = reader.here();
  const json::Object *object = root.getAsObject();
  for (const StringRef key : llvm::split(path.split('[').first, '.')) {
    if (!object || !object->get(key) || !reader.seekMember(key))
      break;
    place = reader.here();
    object = object->getObject(key);
  }
  return place;
}

Value Value::with(json::Value other) const {
  Value result = *this;
  result.borrowed = nullptr;
  result.owned = std::move(other);
  return result;
}

Value Value::defaultingTo(const Value &other) const {
  Value result = other;
  result.file = file;
  result.path = path;
  result.isFilledIn = true;
  return result;
}

const json::Object *Value::object() const {
  if (!isNull() && !json().getAsObject())
    reject("be an object");
  return json().getAsObject();
}

bool Value::has(StringRef key) const { return object() && object()->get(key); }

Value Value::operator[](StringRef key) const {
  Value member = with(nullptr);
  member.borrowed = object() ? object()->get(key) : nullptr;
  member.path += (path.empty() ? "" : ".") + key.str();
  return member;
}

std::vector<StringRef> Value::keys() const {
  std::vector<StringRef> names;
  if (object())
    llvm::append_range(names, llvm::make_first_range(*object()));
  std::ranges::sort(names);
  return names;
}

void Value::allowOnly(llvm::ArrayRef<StringRef> known) const {
  for (const StringRef key : keys())
    if (!llvm::is_contained(known, key))
      abandon((*this)[key]
                  .complaint("is an unknown key" + suggestion(key, known))
                  .note("the keys here are " + llvm::join(known, ", ")));
}

size_t Value::length() const {
  if (json().getAsString())
    return word().size();
  const json::Array *list = json().getAsArray();
  if (!list)
    reject("be a list");
  return list->size();
}

Value Value::element(size_t index) const {
  if (index >= length())
    reject("have at least " + counted(static_cast<int64_t>(index) + 1, "element"));
  Value result = with(nullptr);
  if (const json::Array *list = json().getAsArray())
    result.borrowed = &(*list)[index];
  else
    result.owned = printable(word().substr(index, 1));
  result.path += text("[{0}]", index);
  return result;
}

double Value::number() const {
  const std::optional<double> amount = json().getAsNumber();
  if (!amount || !std::isfinite(*amount))
    reject("be a number");
  return *amount;
}

int Value::wholeNumber(int least, int most) const {
  const std::optional<double> amount = json().getAsNumber();
  if (!amount || *amount != std::floor(*amount) || *amount < least || *amount > most)
    reject(text("be a whole number from {0} to {1}", least, most));
  return static_cast<int>(*amount);
}

bool Value::flag() const {
  const std::optional<bool> truth = isNull() ? false : json().getAsBoolean();
  if (!truth)
    reject("be true or false");
  return *truth;
}

StringRef Value::word() const {
  const std::optional<StringRef> string = json().getAsString();
  if (!string)
    reject("be a string");
  return *string;
}

size_t Value::indexIn(llvm::ArrayRef<StringRef> words) const {
  // A number can pick a member too, whose key can only be a string.
  const std::string spelling = json().getAsNumber() ? describe(json()) : word().str();
  const size_t index = llvm::find(words, spelling) - words.begin();
  if (index == words.size())
    reject("be one of " + printable(llvm::join(words, ", ")), Code::Unsupported);
  return index;
}

Diagnostic Value::complaint(const std::string &predicate, Code code) const {
  return {code, "'" + printable(path) + "' " + predicate, file->placeOf(path)};
}

void Value::reject(const std::string &requirement, Code code) const {
  if (isNull())
    abandon(complaint("is missing, and must " + requirement));
  abandon(complaint(text("must {0}, but is {1}{2}", requirement, describe(json()),
                         isFilledIn ? " when left out" : ""),
                    code));
}

} // namespace schedc::planner

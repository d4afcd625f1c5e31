// Streams a trace file through zlib and RapidJSON, so that its size costs no memory.

#include "compiler/Limits.h"
#include "explainer/traces/TraceBuilder.h"

#include "llvm/Support/Errno.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>
#include <zlib.h>

#include <charconv>

namespace schedc {
namespace {

using llvm::StringRef;

// RapidJSON calls these methods by its own names, and a handler's hide those of its base.
// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

/// The bytes of a file, which zlib unpacks if it is gzipped. Abandons if they cannot be read.
class ByteStream {
public:
  using Ch = char;

  explicit ByteStream(const std::string &path)
      : path(path), file(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file)
      abandon({Code::Usage, text("cannot read {0}: {1}", quote(path), llvm::sys::StrError())});
    refill();
  }

  char Peek() const { return *next; }
  char Take() {
    const char byte = *next;
    if (next == end)
      return byte;
    if (++next == end)
      refill();
    return byte;
  }
  const char *Peek4() const { return end - next >= 4 ? next : nullptr; }
  size_t Tell() const { return before + (next - buffer.data()); }

private:
  /// A zero byte follows the last one, which is how RapidJSON sees the end.
  void refill() {
    before += end - buffer.data();
    const int count = gzread(file.get(), buffer.data(), buffer.size() - 1);
    int status = Z_OK;
    const StringRef why = gzerror(file.get(), &status);
    if (status != Z_OK)
      abandon({status == Z_ERRNO ? Code::Usage : Code::Syntax,
               text("cannot read {0}: {1}", quote(path), why.rsplit(": ").second)});
    buffer[count] = '\0';
    next = buffer.data();
    end = next + count;
  }

  const std::string path;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file;
  std::vector<char> buffer = std::vector<char>(size_t{1} << 18);
  const char *next = buffer.data();
  const char *end = buffer.data();
  size_t before = 0;
};

/// Follows where in the file each value stands, and hands on those that matter.
class Handler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler> {
public:
  explicit Handler(TraceBuilder &builder) : builder(builder) {}

  bool StartObject() { return enter(); }
  bool StartArray() { return enter(); }
  bool EndObject(rapidjson::SizeType) { return leave(); }
  bool EndArray(rapidjson::SizeType) { return leave(); }
  bool Key(const char *letters, rapidjson::SizeType size, bool) {
    key.assign(letters, size);
    return true;
  }
  /// Numbers come here too, as their text, so that only those that matter are converted.
  bool String(const char *letters, rapidjson::SizeType size, bool) {
    take({letters, size});
    return true;
  }
  bool Bool(bool value) {
    if (places.back() == Place::OtherData && key == "simulated")
      builder.trace.isSimulated = value;
    return true;
  }
  // NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

  bool hasEvents = false;
  /// It has a member that only torch.profiler writes.
  bool hasHeader = false;
  double baseSeconds = 0;

private:
  enum class Place : uint8_t {
    Outside,
    Top,
    Events,
    Event,
    Arguments,
    OtherData,
    Distributed,
    Groups,
    Group,
    Members,
    Other
  };

  Place placeOfNext() const {
    using enum Place;
    struct Path {
      Place parent;
      /// Empty within a list.
      StringRef key;
      Place child;
    };
    static constexpr auto paths = std::to_array<Path>({{Events, "", Event},
                                                       {Event, "args", Arguments},
                                                       {Outside, "", Top},
                                                       {Top, "traceEvents", Events},
                                                       {Top, "otherData", OtherData},
                                                       {Top, "distributedInfo", Distributed},
                                                       {Distributed, "pg_config", Groups},
                                                       {Groups, "", Group},
                                                       {Group, "ranks", Members}});
    for (const Path &path : paths)
      if (path.parent == places.back() && (path.key.empty() || path.key == key))
        return path.child;
    return Other;
  }

  bool enter() {
    places.push_back(placeOfNext());
    if (places.back() == Place::Event)
      event.clear();
    else if (places.back() == Place::Events)
      hasEvents = true;
    else if (places.back() == Place::Members)
      builder.trace.groups.emplace_back();
    return std::ssize(places) <= limits::nesting;
  }

  bool leave() {
    if (places.back() == Place::Event)
      builder.add(event);
    places.pop_back();
    return true;
  }

  template <typename Number> static std::optional<Number> numberIn(StringRef value) {
    Number number{};
    const auto [end, status] = std::from_chars(value.begin(), value.end(), number);
    const bool isValid = status == std::errc() && end == value.end() &&
                         std::abs(static_cast<double>(number)) <= limits::cost;
    return isValid ? std::optional(number) : std::nullopt;
  }

  void take(StringRef value) {
    Trace &trace = builder.trace;
    const Place place = places.back();
    const StringRef name = key;
    if (place == Place::Event)
      takeMember(name, value);
    else if (place == Place::Arguments && name == "correlation")
      event.correlation = numberIn<int64_t>(value).value_or(none);
    else if (place == Place::Members)
      trace.groups.back().push_back(numberIn<int>(value).value_or(none));
    else if (place == Place::Distributed && name == "rank")
      trace.rank = numberIn<int>(value);
    else if (place == Place::Distributed && name == "backend")
      trace.usesNccl |= value.starts_with("nccl");
    else if (place == Place::Top && name == "host_name")
      trace.host = value;
    else if (place == Place::Top && name == "baseTimeNanoseconds")
      baseSeconds = numberIn<double>(value).value_or(0) / 1e9;
    else if (place == Place::Top && name == "schemaVersion")
      hasHeader = true;
  }

  void takeMember(StringRef name, StringRef value) {
    if (name == "ph")
      event.type = value;
    else if (name == "cat")
      event.category = value;
    else if (name == "name")
      event.name = value;
    else if (name == "pid")
      event.process = value;
    else if (name == "tid")
      event.thread = value;
    else if (name == "ts")
      event.start = numberIn<double>(value);
    else if (name == "dur")
      event.length = numberIn<double>(value);
  }

  TraceBuilder &builder;
  std::vector<Place> places = {Place::Outside};
  std::string key;
  RawEvent event;
};

Diagnostic syntaxError(StringRef path, const rapidjson::ParseResult &result, bool isAtEnd) {
  if (isAtEnd)
    return Diagnostic{Code::Syntax, quote(path) + " ends in the middle of the trace"}.note(
        "the job may have ended before the profiler had written it");
  if (result.Code() == rapidjson::kParseErrorTermination)
    return pastLimit(limits::nesting, "levels of nesting in " + quote(path));
  return {Code::Syntax, text("{0} is not JSON at byte {1}: {2}", quote(path), result.Offset(),
                             rapidjson::GetParseError_En(result.Code()))};
}

} // namespace

llvm::Expected<std::optional<Trace>> readTrace(StringRef path) {
  return attempt([&]() -> std::optional<Trace> {
    TraceBuilder builder;
    builder.trace.path = path;
    Handler handler(builder);
    ByteStream bytes(path.str());
    rapidjson::AutoUTFInputStream<unsigned, ByteStream> letters(bytes);
    constexpr unsigned flags = rapidjson::kParseNumbersAsStringsFlag |
                               rapidjson::kParseNanAndInfFlag | rapidjson::kParseCommentsFlag |
                               rapidjson::kParseTrailingCommasFlag;
    const rapidjson::ParseResult result =
        rapidjson::GenericReader<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>().Parse<flags>(
            letters, handler);
    if (result.IsError() && (handler.hasEvents || handler.hasHeader))
      abandon(syntaxError(path, result, letters.Peek() == 0));
    if (!handler.hasEvents)
      return std::nullopt;
    return std::move(builder).finish(handler.baseSeconds);
  });
}

} // namespace schedc

#include "planner/Gpu.h"

#include "compiler/formats/Files.h"
#include "compiler/formats/JsonReader.h"
#include "compiler/formats/Version.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

constexpr FormatVersion formatVersion = {"GPU description", 1};

struct BuiltIn {
  StringRef name;
  StringRef text;
};

constexpr auto builtIns = std::to_array<BuiltIn>({
#include "planner/Gpus.inc"
});

struct Range {
  double least;
  double most;
};
constexpr Range positive = {0.001, 1e6};
constexpr Range amount = {0, 1e6};
constexpr Range efficiency = {0.001, 1};
constexpr Range share = {0, 1};

struct Key {
  StringRef name;
  double Gpu::*field;
  double unit;
  Range range;
  bool isRequired = true;
};

constexpr auto keys = std::to_array<Key>({
    {"memory_gib", &Gpu::memory, gibibyte, positive},
    {"reserved_gib", &Gpu::reserved, gibibyte, amount},
    {"tflops", &Gpu::flops, 1e12, positive},
    {"fp8_tflops", &Gpu::fp8Flops, 1e12, amount, false},
    {"fp4_tflops", &Gpu::fp4Flops, 1e12, amount, false},
    {"memory_gb_per_second", &Gpu::memoryBandwidth, 1e9, positive},
    {"node_gb_per_second", &Gpu::nodeBandwidth, 1e9, positive},
    {"network_gb_per_second", &Gpu::networkBandwidth, 1e9, positive},
    {"host_gb_per_second", &Gpu::hostBandwidth, 1e9, positive, false},
    {"matmul_efficiency", &Gpu::matmulEfficiency, 1, efficiency},
    {"fp8_efficiency", &Gpu::fp8Efficiency, 1, efficiency, false},
    {"mxfp8_efficiency", &Gpu::mxfp8Efficiency, 1, efficiency, false},
    {"fp4_efficiency", &Gpu::fp4Efficiency, 1, efficiency, false},
    {"attention_efficiency", &Gpu::attentionEfficiency, 1, efficiency},
    {"memory_efficiency", &Gpu::memoryEfficiency, 1, efficiency},
    {"link_efficiency", &Gpu::linkEfficiency, 1, efficiency},
    {"overlap", &Gpu::overlap, 1, share},
    {"kernel_microseconds", &Gpu::kernelLatency, 1e-6, amount},
    {"hop_microseconds", &Gpu::hopLatency, 1e-6, amount},
    {"launch_microseconds", &Gpu::launchLatency, 1e-6, amount, false},
});

SourcePtr builtInFile(StringRef name) {
  for (const BuiltIn &builtIn : builtIns)
    if (builtIn.name == name)
      return std::make_shared<const SourceFile>(
          SourceFile{name.str() + ".json", builtIn.text.str()});
  return nullptr;
}

Diagnostic unknownGpu(Code code, StringRef name, Location where = {}) {
  return Diagnostic{code, "unknown GPU " + quote(name) + suggestion(name, builtInGpus()),
                    std::move(where)}
      .note("the built-in GPUs are " + llvm::join(builtInGpus(), ", "));
}

double readValue(JsonReader &json, const Key &key) {
  const Location where = json.here();
  const double value = json.readNumber();
  if (value < key.range.least || value > key.range.most)
    JsonReader::fail(where, text("'{0}' must be from {1} to {2}, but it is {3}", key.name,
                                 number(key.range.least), number(key.range.most), number(value)));
  return value * key.unit;
}

Gpu describedBy(const SourcePtr &file);

/// The built-in GPU that gives what the file leaves out, if it names one.
std::optional<Gpu> baseOf(const SourcePtr &file) {
  JsonReader json(file);
  if (!json.seekMember("like"))
    return std::nullopt;
  const Location where = json.here();
  const std::string name = json.readString();
  const SourcePtr base = builtInFile(name);
  if (!base)
    abandon(unknownGpu(Code::Syntax, name, where));
  return describedBy(base);
}

Gpu describedBy(const SourcePtr &file) {
  formatVersion.requireMemberOf(file);
  const std::optional<Gpu> base = baseOf(file);
  Gpu gpu = base.value_or(Gpu());
  gpu.name = printable(llvm::sys::path::stem(file->name));

  std::vector<StringRef> known = {"version", "description", "like", "gpus_per_node"};
  std::vector<StringRef> missing = {"gpus_per_node"};
  for (const Key &key : keys) {
    known.push_back(key.name);
    if (key.isRequired)
      missing.push_back(key.name);
  }
  JsonReader json(file);
  json.readObject(known, [&](StringRef name) {
    std::erase(missing, name);
    if (const auto *key = std::ranges::find(keys, name, &Key::name); key != keys.end())
      gpu.*key->field = readValue(json, *key);
    else if (name == "gpus_per_node")
      gpu.perNode = json.readInteger(1, 1 << 20);
    else if (name == "version")
      json.readNumber();
    else
      json.readString();
  });
  json.expectEnd();

  if (!base && !missing.empty()) {
    Diagnostic gap{Code::Syntax, "this GPU description lacks " + llvm::join(missing, ", "), {file}};
    abandon(std::move(gap).note("\"like\": NAME takes what is left out from a built-in GPU"));
  }
  if (gpu.fp8Flops > 0 && gpu.fp8Efficiency == 0)
    JsonReader::fail({file}, "'fp8_tflops' needs 'fp8_efficiency'");
  if (gpu.fp4Flops > 0 && gpu.fp4Efficiency == 0)
    JsonReader::fail({file}, "'fp4_tflops' needs 'fp4_efficiency'");
  if (gpu.usableMemory() <= 0)
    JsonReader::fail({file}, "'reserved_gib' must be less than 'memory_gib'");
  return gpu;
}

} // namespace

std::vector<StringRef> builtInGpus() {
  std::vector<StringRef> names(builtIns.size());
  std::ranges::transform(builtIns, names.begin(), &BuiltIn::name);
  return names;
}

llvm::Expected<Gpu> readGpu(const SourcePtr &file) {
  return attempt([&] { return describedBy(file); });
}

llvm::Expected<Gpu> loadGpu(StringRef name) {
  if (const SourcePtr file = builtInFile(name))
    return readGpu(file);
  if (name.find_first_of("./") == StringRef::npos && !llvm::sys::fs::exists(name))
    return refuse(unknownGpu(Code::Usage, name).note("or give the path of your own description"));
  llvm::Expected<SourcePtr> file = readTextFile(name);
  if (!file)
    return file.takeError();
  return readGpu(*file);
}

} // namespace schedc::planner

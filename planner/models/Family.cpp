#include "planner/models/Family.h"

#include "compiler/formats/Version.h"
#include "planner/models/Formula.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {
namespace {

namespace json = llvm::json;
using llvm::StringRef;

constexpr FormatVersion formatVersion = {"family", 1};
/// Every formula may be worked out for each of a thousand layers.
constexpr int64_t mostBytes = 32 << 10;

constexpr auto builtIns = std::to_array<std::pair<StringRef, StringRef>>({
#include "planner/Families.inc"
});

/// `base` with `changes` laid over it. Objects are merged member by member.
json::Value overlay(json::Value base, const json::Value &changes) {
  json::Object *members = base.getAsObject();
  if (!members || !changes.getAsObject())
    return changes;
  for (const auto &[key, change] : *changes.getAsObject())
    (*members)[key] = overlay(std::move((*members)[key]), change);
  return base;
}

json::Value withAncestors(const JsonFile &file) {
  const Value own(file, file.root);
  json::Object base;
  if (const Value like = own["like"]; !like.isNull())
    base = std::move(*withAncestors(JsonFile(builtInFamily(like))).getAsObject());
  if (const Value like = own["vision"]["like"]; !like.isNull())
    base["vision"] = (*withAncestors(JsonFile(builtInFamily(like))).getAsObject())["vision"];
  return overlay(std::move(base), file.root);
}

/// Fills in each of the mixers or MLPs that is like another.
json::Object withSiblings(const Value &blocks) {
  const std::vector<StringRef> names = blocks.keys();
  json::Object filled;
  for (const StringRef name : names) {
    json::Value block = blocks[name].json();
    if (const Value like = blocks[name]["like"]; !like.isNull()) {
      const Value base = blocks[names[like.indexIn(names)]];
      if (!base["like"].isNull())
        like.reject("name one that has no 'like' itself");
      block = overlay(base.json(), block);
    }
    if (!blocks[name].isNull())
      filled[name.str()] = std::move(block);
  }
  return filled;
}

void checkFormula(const Value &entry) {
  if (entry.json().getAsString())
    parseFormula(entry);
}

void checkFormulas(const Value &section) {
  for (const StringRef key : section.keys())
    checkFormula(section[key]);
}

void checkSection(const Value &section, llvm::ArrayRef<StringRef> known) {
  section.allowOnly(known);
  for (const StringRef key : section.keys())
    if (key != "like")
      checkFormula(section[key]);
  checkFormulas(section["other_parameters"]);
}

/// Finds a slip also in a part that the config at hand does not need.
void check(const Value &family) {
  family.allowOnly({"version", "description", "like", "keys", "defaults", "let", "refuse", "model",
                    "prediction", "mixers", "mlps", "vision"});
  checkFormulas(family["defaults"]);
  checkFormulas(family["let"]);
  for (const StringRef key : family["refuse"].keys()) {
    family["refuse"][key].allowOnly({"if", "because"});
    checkFormula(family["refuse"][key]["if"]);
  }
  checkSection(family["model"], {"layers", "hidden", "vocabulary", "positions", "tied", "dropout",
                                 "residual_streams", "mixer", "mlp", "other_parameters"});
  checkSection(family["prediction"], {"count", "mixer", "mlp"});
  for (const StringRef name : family["mixers"].keys())
    checkSection(family["mixers"][name],
                 {"like", "kind", "heads", "key_heads", "key_width", "value_width", "reach",
                  "summary_stride", "indexer_width", "matrices", "other_parameters"});
  for (const StringRef name : family["mlps"].keys())
    checkSection(family["mlps"][name], {"like", "width", "gated", "experts", "experts_per_token",
                                        "expert_width", "latent_width", "groups",
                                        "groups_per_token", "expert_biases", "other_parameters"});
  checkSection(family["vision"],
               {"like", "keys", "defaults", "layers", "hidden", "heads", "head_width", "chunk",
                "mlp_width", "gated", "patches_per_token", "other_parameters"});
}

SourcePtr checkedSource(const SourcePtr &source) {
  if (std::ssize(source->text) > mostBytes)
    abandon(pastLimit(mostBytes, "bytes in a family", {source}));
  formatVersion.requireMemberOf(source);
  return source;
}

} // namespace

std::vector<StringRef> builtInFamilies() {
  const auto names = llvm::make_first_range(builtIns);
  return {names.begin(), names.end()};
}

SourcePtr builtInFamily(const Value &name) {
  for (const auto &[type, description] : builtIns)
    if (type == name.word())
      return std::make_shared<const SourceFile>(
          SourceFile{"families/" + type.str() + ".json", description.str()});
  Diagnostic unknown = name.complaint("", Code::Unsupported);
  unknown.message = "unknown model type " + quote(name.word());
  abandon(std::move(unknown)
              .note("the known types are " + llvm::join(builtInFamilies(), ", "))
              .note("--family FILE describes another, as docs/models.md shows"));
}

Family::Family(const SourcePtr &source) : file(checkedSource(source)), merged(withAncestors(file)) {
  for (const StringRef section : {"mixers", "mlps"}) {
    json::Object blocks = withSiblings((*this)[section]);
    (*merged.getAsObject())[section] = std::move(blocks);
  }
  check(Value(file, merged));
}

} // namespace schedc::planner

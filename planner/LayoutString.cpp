#include "planner/LayoutString.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

constexpr size_t mostSymbols = 1 << 16;

[[noreturn]] void fail(StringRef mistake) {
  abandon(Diagnostic{Code::Usage, text("the layout {0}", mistake)}.note(
      "a layout has E, then t for each layer, m for each prediction layer, and L, with | between "
      "stages, as in Et*3|(tt|)*14,m|L"));
}

/// Writes out the repeats at the front of `rest`, up to the end of a group or of the layout.
std::string unroll(StringRef &rest, bool isInGroup) {
  std::string symbols;
  while (!rest.empty() && !(isInGroup && rest.starts_with(")"))) {
    const StringRef start = rest;
    const bool isGroup = rest.consume_front("(");
    std::string item;
    if (isGroup) {
      if (isInGroup)
        fail("has a group within a group at " + quote(start));
      item = unroll(rest, true);
      if (!rest.consume_front(")"))
        fail("does not close the group at " + quote(start));
    } else if (StringRef("EtmL|").contains(rest.front())) {
      item = rest.front();
      rest = rest.drop_front();
    } else {
      fail("cannot be read at " + quote(start));
    }

    size_t times = 1;
    if (rest.consume_front("*")) {
      const StringRef digits = rest.take_while(llvm::isDigit);
      if (digits.empty())
        fail("needs a number after the * in " + quote(start));
      if (digits.getAsInteger(10, times) || times > mostSymbols)
        times = mostSymbols + 1;
      rest = rest.drop_front(digits.size());
    } else if (isGroup) {
      fail("needs *N after the group at " + quote(start));
    }
    if (symbols.size() + std::max<size_t>(item.size(), 1) * times > mostSymbols)
      abandon(pastLimit(mostSymbols, "layers and stages in a layout"));
    for (; times > 0; --times)
      symbols += item;
  }
  return symbols;
}

void checkOrder(StringRef symbols) {
  const StringRef inner = symbols.trim('|');
  if (!inner.starts_with("E"))
    fail("must begin with E, the embedding");
  if (!inner.ends_with("L"))
    fail("must end with L, the loss");
  for (const char end : {'E', 'L'})
    if (inner.count(end) > 1)
      fail(text("has {0} more than once", end));
  const size_t firstPrediction = inner.find('m');
  if (inner.substr(firstPrediction).contains('t'))
    fail("has a t after an m, but prediction layers come last");
  if (inner.slice(firstPrediction, inner.rfind('m')).contains('|'))
    fail("has m in several stages, but prediction layers stay together");
  if (inner.count('m') > mostPredictionLayers)
    abandon(pastLimit(mostPredictionLayers, "prediction layers"));
}

} // namespace

bool isLayoutString(StringRef word) { return word.find_first_of("EL|(") != StringRef::npos; }

llvm::Expected<LayoutString> parseLayoutString(StringRef layout, Warnings &warnings) {
  return attempt([&] {
    std::string compact = layout.trim().str();
    std::erase(compact, ',');
    StringRef rest = compact;
    const std::string symbols = unroll(rest, false);
    checkOrder(symbols);
    if (symbols.front() == '|' || symbols.back() == '|')
      warnings.push_back({Code::Usage, "the layout has an empty stage before E or after L; the "
                                       "first stage still embeds, and the last has the loss"});

    LayoutString result{.split = {},
                        .predictionLayers = static_cast<int>(llvm::count(symbols, 'm'))};
    for (const StringRef stage : llvm::split(symbols, '|')) {
      if (stage.contains('m'))
        result.split.predictionStage = result.split.stages();
      result.split.halves.push_back(2 * static_cast<int>(stage.count('t')));
    }
    if (result.split.predictionStage == result.split.stages() - 1)
      result.split.predictionStage.reset();
    return result;
  });
}

} // namespace schedc::planner

#include "simulator/views/ChromeTrace.h"
#include "simulator/views/Terminal.h"
#include "tests/support/Schedules.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Regex.h"

namespace schedc::test {
namespace {

std::string inTerminal(const Source &source, TerminalStyle style, const std::string &costs = "{}") {
  std::string drawing;
  llvm::raw_string_ostream out(drawing);
  drawInTerminal(valueOf(timelineOf(source, costsFor(source, costs))), style, out);
  return drawing;
}

TEST(Terminal, DrawsEachRankToScale) {
  EXPECT_THAT(inTerminal(sourceNamed("1f1b", {2, 2}), {}),
              HasSubstr("\nrank 0 |F0|F1......|B0   ...|B1   \n"
                        "rank 1 ...|F0|B0   |F1|B1   ......\n"));
}

TEST(Terminal, ColourAddsOnlyEscapes) {
  const Source source = sourceNamed("dualpipe-v", {2, 4});
  std::string coloured = inTerminal(source, {.hasColour = true});
  const std::string plain = inTerminal(source, {});
  EXPECT_NE(coloured, plain);
  for (const llvm::Regex escape("\033\\[[0-9;]*m"); escape.match(coloured);)
    coloured = escape.sub("", coloured);
  EXPECT_EQ(coloured, plain);
}

TEST(Terminal, LanesFitTheWindowWhateverTheCosts) {
  for (const char *costs : {"{}", R"({"forward": 1e-30, "backward": 1e30})",
                            R"({"forward": 0, "backward": 0})", R"({"latency": 1e9})"}) {
    for (const int microbatches : {1, 12, 5000}) {
      const std::string drawing =
          inTerminal(sourceNamed("zbv", {3, microbatches}), {.columns = 60}, costs);
      EXPECT_LT(std::ranges::count(drawing, '\n'), 50);
      for (const llvm::StringRef line : llvm::split(drawing, '\n'))
        EXPECT_TRUE(!line.starts_with("rank") || line.size() < 60) << line.str();
    }
  }
}

TEST(ChromeTrace, HasAnEventForEachInstructionOnItsStream) {
  const Source source = sourceNamed("forward-only", {2, 1});
  std::string json;
  llvm::raw_string_ostream out(json);
  writeChromeTrace(valueOf(timelineOf(source, costsFor(source, R"({"message":2,"bandwidth":1})"))),
                   out);
  const llvm::json::Value trace = llvm::cantFail(llvm::json::parse(json));
  std::vector<std::string> events;
  for (const llvm::json::Value &each : *trace.getAsObject()->getArray("traceEvents"))
    if (const llvm::json::Object &event = *each.getAsObject(); event.getString("ph") == "X")
      events.push_back(text("{0} on {1}.{2} at {3} for {4}", *event.getString("name"),
                            *event.get("pid"), *event.get("tid"), *event.get("ts"),
                            *event.get("dur")));
  EXPECT_THAT(events,
              ElementsAre("0F0 on 0.0 at 0 for 1000000", "0SEND_F0 on 0.1 at 1000000 for 2000000",
                          "1RECV_F0 on 1.1 at 1000000 for 2000000",
                          "1F0 on 1.0 at 3000000 for 1000000"));
}

} // namespace
} // namespace schedc::test

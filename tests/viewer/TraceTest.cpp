#include "simulator/MeanCosts.h"
#include "simulator/views/ChromeTrace.h"
#include "simulator/views/ReadChromeTrace.h"
#include "tests/simulator/Drawings.h"
#include "tests/support/Process.h"

#include "llvm/Support/JSON.h"

#include <cmath>

namespace schedc::test {
namespace {

Source sourceOf(llvm::StringRef name) { return sourceNamed(name, {2, 4}); }

std::string traceOf(const Timeline &timeline) {
  std::string trace;
  llvm::raw_string_ostream out(trace);
  writeChromeTrace(timeline, out);
  return trace;
}

llvm::Expected<Timeline> read(const std::string &trace, const Source &source) {
  return readChromeTrace(std::make_shared<const SourceFile>(SourceFile{"trace.json", trace}),
                         source.schedule());
}

struct Event {
  /// With its process and its thread.
  std::string name;
  int64_t thread;
  /// In nanoseconds, rounded as Perfetto does.
  int64_t start;
  int64_t end;
};

std::vector<Event> eventsIn(const std::string &trace) {
  const llvm::json::Value parsed = valueOf(llvm::json::parse(trace));
  std::map<int64_t, std::string> threadNames;
  std::vector<Event> events;
  for (const llvm::json::Value &each : *parsed.getAsObject()->getArray("traceEvents")) {
    const llvm::json::Object &event = *each.getAsObject();
    const int64_t thread = event.getInteger("tid").value_or(0);
    const auto nanoseconds = [&](const char *key) {
      return std::llround(1000 * event.getNumber(key).value_or(0));
    };
    if (event.getString("name") == "thread_name") {
      const llvm::StringRef name = event.getObject("args")->getString("name").value_or("");
      EXPECT_TRUE(threadNames.emplace(thread, text("{0} {1}", *event.get("pid"), name)).second)
          << "two threads have the number " << thread;
    } else if (event.getString("ph") == "X") {
      events.push_back(
          {text("{0} on {1}", event.getString("name").value_or(""), threadNames.at(thread)), thread,
           nanoseconds("ts"), nanoseconds("ts") + nanoseconds("dur")});
    }
  }
  return events;
}

std::vector<std::string> namesOf(llvm::ArrayRef<Event> events) {
  std::vector<std::string> names;
  for (const Event &event : events)
    names.push_back(text("{0} at {1}", event.name, event.start));
  return names;
}

TEST(Trace, ReadsBackAsItWasWritten) {
  const Source source = sourceOf("dualpipe-v");
  Costs costs(4);
  costs.stages[1] = {.forward = 2, .message = 1};
  costs.bandwidth = 4;
  const std::string trace = traceOf(llvm::cantFail(timelineOf(source, costs)));
  const Timeline timeline = llvm::cantFail(read(trace, source));
  EXPECT_EQ(timeline.times, llvm::cantFail(timelineOf(source, costs)).times);
  EXPECT_EQ(fingerprintOf(timeline.program),
            fingerprintOf(llvm::cantFail(timelineOf(source, costs)).program));
}

TEST(Trace, GivesMeanCosts) {
  const Source source = sourceOf("zb-h1");
  Costs costs(2);
  costs.stages[1] = {.forward = 3, .backwardInput = 4, .backwardWeight = 0.5};
  const StageCosts mean = meanCostsOf(llvm::cantFail(timelineOf(source, costs))).stages[1];
  EXPECT_EQ(std::tuple(mean.forward, mean.backwardInput, mean.backwardWeight),
            std::tuple(3, 4, 0.5));
}

TEST(Trace, OfSomethingElseIsRefused) {
  const std::string trace = traceOf(llvm::cantFail(timelineOf(sourceOf("gpipe"), Costs(2))));
  const auto reason = [](const std::string &text, const Source &source) {
    llvm::Expected<Timeline> timeline = read(text, source);
    return timeline ? "" : diagnosticOf(timeline.takeError()).message;
  };
  EXPECT_THAT(reason(trace, sourceOf("1f1b")), HasSubstr("rank 0 runs 0F2 in place of 0B0"));
  EXPECT_THAT(reason(R"({"traceEvents": []})", sourceOf("gpipe")),
              HasSubstr("rank 0 never runs 0F0"));
  EXPECT_THAT(reason(R"({"traceEvents": [{"ph": "X"}]})", sourceOf("gpipe")),
              HasSubstr("not an event"));
  EXPECT_THAT(reason(R"({"forward": 1})", sourceOf("gpipe")), HasSubstr("no 'traceEvents'"));
  EXPECT_THAT(reason(trace.substr(0, trace.size() / 2), sourceOf("gpipe")), testing::Ne(""));
}

TEST(Trace, OfTheFirstReleaseStillOpens) {
  const Source source = sourceNamed("dualpipe-v", {1, 2});
  const Timeline timeline =
      valueOf(read(readAll(projectPath("tests/samples/trace-v1.json")), source));
  EXPECT_EQ(timeline.times, valueOf(timelineOf(source, Costs(2))).times);
}

TEST(Trace, HasAnEventForEachInstructionOnItsLane) {
  const Track track =
      trackOf(sourceNamed("forward-only", {2, 1}), R"({"message": 2, "bandwidth": 1})");
  EXPECT_THAT(namesOf(eventsIn(traceOf(track.timeline))),
              ElementsAre("0F0 on 0 compute at 0", "0SEND_F0 on 0 communication at 1000000000",
                          "1RECV_F0 on 1 communication at 1000000000",
                          "1F0 on 1 compute at 3000000000"));

  const std::string part =
      drawingOf(track, {.window = {3.5, 4}, .title = "Mine", .timeUnit = units::milliseconds},
                [](const Scene &scene, llvm::raw_ostream &out) {
                  writeChromeTrace(scene, out);
                  return llvm::Error::success();
                });
  EXPECT_THAT(namesOf(eventsIn(part)), ElementsAre("1F0 on 1 compute at 3000000"));
  EXPECT_THAT(part, HasSubstr(R"("schedule":"Mine")"));
}

TEST(Trace, KeepsTheRulesUnderWhichPerfettoDropsNothing) {
  for (const char *name : {"dualpipe-v", "pipe-offload"}) {
    Timeline timeline = trackOf(sourceNamed(name, {12, 24}),
                                R"({"forward": 0.0347792845403, "backward": 0.0711134893702,
                                    "message": 1, "bandwidth": 2235.17, "host_bandwidth": 70,
                                    "gather": 0.01})")
                            .timeline;
    // A real run posts its receives early, and so they overlap.
    for (auto &&[instruction, time] :
         llvm::zip(timeline.program.ranks[0].instructions, timeline.times[0]))
      time.start *= instruction.op == Op::Receive ? 0.9 : 1;

    std::vector<Event> events = eventsIn(traceOf(timeline));
    std::ranges::sort(events, {}, [](const Event &each) {
      return std::tuple(each.thread, each.start, each.end);
    });
    for (const auto &[earlier, later] : llvm::zip(events, llvm::drop_begin(events))) {
      ASSERT_GE(earlier.thread, 12) << "a thread has the number of a process";
      ASSERT_TRUE(earlier.thread != later.thread || earlier.end <= later.start)
          << earlier.name << " overlaps " << later.name;
    }
  }
}

} // namespace
} // namespace schedc::test

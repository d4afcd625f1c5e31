#include "dsl/Load.h"
#include "simulator/MeanCosts.h"
#include "simulator/views/ChromeTrace.h"
#include "simulator/views/ReadChromeTrace.h"
#include "tests/support/Process.h"

#include <gmock/gmock.h>

namespace schedc::test {
namespace {

using testing::HasSubstr;

Source sourceOf(llvm::StringRef name, int microbatches = 4) {
  Warnings warnings;
  return llvm::cantFail(loadSource(name, {2, microbatches}, warnings));
}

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

TEST(DrawCommand, ComparesOnlyInAPage) {
  const Outcome outcome = runSchedc({"draw", "1f1b", "-p", "2", "-m", "2", "--against", "zbv"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("need a page"));
}

} // namespace
} // namespace schedc::test

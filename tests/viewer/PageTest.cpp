#include "tests/support/Process.h"

#include "llvm/ADT/StringExtras.h"

#include <gmock/gmock.h>

namespace schedc::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Page : public testing::Test {
protected:
  void SetUp() override {
    if (!llvm::sys::findProgramByName("chromium"))
      GTEST_SKIP() << "chromium is not installed; scripts/setup.sh test installs it";
  }

  std::string draw(Words arguments, const std::string &name = "page.html") {
    arguments.insert(arguments.begin(), {"draw", "-o", folder.path(name)});
    const Outcome outcome = runSchedc(arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return readAll(folder.path(name));
  }

  /// Opens `page` with no network, and returns the values of `expressions`, a line each. They may
  /// use the functions of user.js.
  std::string ask(const std::string &page, const std::string &expressions) {
    const std::string path = folder.write(
        "driven.html", page + "<script>" + readAll(projectPath("tests/viewer/user.js")) +
                           "report([" + expressions + "]);</script>");
    const Outcome outcome =
        run({"chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
             "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
             "--user-data-dir=" + folder.path("profile"), "--window-size=1400,900", "--dump-dom",
             "file://" + path});
    llvm::StringRef encoded =
        llvm::StringRef(outcome.out).split("data-report=\"").second.split('"').first;
    EXPECT_FALSE(encoded.empty()) << outcome.err;
    std::string answer;
    while (!encoded.empty()) {
      const bool isEscaped = encoded.consume_front("%");
      answer += isEscaped ? llvm::fromHex(encoded.take_front(2)) : encoded.take_front().str();
      encoded = encoded.drop_front(isEscaped ? 2 : 1);
    }
    EXPECT_THAT(answer, Not(HasSubstr("ERROR")));
    return answer;
  }

  const ScratchFolder folder;
};

TEST_F(Page, ExplainsGapsAndActions) {
  const std::string costs = folder.write("costs.json", R"({"latency": 0.5})");
  const std::string answer =
      ask(draw({"1f1b", "-p", "2", "-m", "2", "--costs", costs}),
          "click(at(0, 3)), (document.querySelector('#answer button').click(), shown('answer')),"
          "click(at(1, 9)), hoverOver(at(0, 1.5)), hoverOver(at(0, 3, 35)),"
          "click(at(0, 7.5))");
  for (const char *expected :
       {"Rank 0 idles for 3, from 2 to 5\n0B0 waited for 1B0 on rank 1, which ended at 4.5.",
        "Its tensor then took 0.5", "1B0: backward of stage 1, microbatch 0",
        "It is on the critical path.", "It has no work left. The step ends with 0B1 on rank 0.",
        "0F1: forward of stage 0, microbatch 1\nRank 0 runs it for 1, from 1 to 2.\nPhase: steady.",
        "Rank 0 holds 2 at", "Rank 0 idles for 1, from 7 to 8"})
    EXPECT_THAT(answer, HasSubstr(expected));
}

TEST_F(Page, StepsThroughTheLargestGapsFirst) {
  const std::string costs = folder.write("costs.json", R"({"latency": 0.5})");
  EXPECT_EQ(ask(draw({"1f1b", "-p", "2", "-m", "2", "--costs", costs}),
                "...[...'nnnnnp'].map((key) => (press(key), shown('answer').split(',')[0]))"),
            "Rank 0 idles for 3\nRank 1 idles for 2.5\nRank 1 idles for 1.5\nRank 0 idles for 1\n"
            "Rank 0 idles for 1\nRank 1 idles for 1.5");
}

TEST_F(Page, DividesIdleTimeByCause) {
  const std::string costs = folder.write("costs.json", R"({"latency": 0.5})");
  const std::string answer =
      ask(draw({"1f1b", "-p", "2", "-m", "2", "--costs", costs}),
          "hoverOver(at(0, 10.3)), [...document.querySelectorAll('th, .mean td')].map((each) => "
          "each.textContent).join('|')");
  for (const char *expected : {"Rank 0 idles for 4 in all\n3 fill and drain: ", "\n1 transfers: ",
                               "rank|idle|fill and drain|transfers|peak memory|mean|4|3|1"})
    EXPECT_THAT(answer, HasSubstr(expected));
}

TEST_F(Page, ShowsTheMemoryLimitAndWhatPassesIt) {
  const std::string costs = folder.write("costs.json", R"({"activation": 2147483648})");
  const std::string answer =
      ask(draw({"1f1b", "-p", "2", "-m", "2", "--costs", costs, "--memory-limit", "2GiB"}),
          "hoverOver(at(0, 3, 35)), colourAt(at(0, 3, 35)), colourAt(at(0, 3, 50)), "
          "hoverOver(at(1, 3, 35))");
  for (const char *expected : {"Rank 0 holds 4 GiB", "over the limit of 2 GiB.\n#d7191c\n#c3c9d4",
                               "within the limit of 2 GiB"})
    EXPECT_THAT(answer, HasSubstr(expected));
}

TEST_F(Page, OpensOnItsWindowWithAllRanksInSight) {
  const std::string answer =
      ask(draw({"1f1b", "-p", "64", "-m", "64", "--window", "10..30", "--title", "</script>",
                "--time-unit", "us"}),
          "document.title, span(), view.lanesInSight().length, hoverOver(at(20, 20.5, 2)), "
          "(byId('allRanks').click(), view.lanesInSight().length < 20)");
  EXPECT_THAT(answer, testing::StartsWith("</script>\n10 to 30\n64\n20F0"));
  EXPECT_THAT(answer, HasSubstr("for 1 us, from 20 us"));
  EXPECT_THAT(answer, testing::EndsWith("true"));
}

TEST_F(Page, ExplainsAWaitForACopy) {
  const std::string script = folder.write("late.sched", "version 2 rank r { F O D L B }");
  const std::string costs = folder.write("costs.json", R"({"host_bandwidth": 0.5, "reduce": 1})");
  const std::string answer =
      ask(draw({script, "-p", "1", "-m", "1", "--costs", costs}),
          "click(at(0, 2)), click(at(0, 4)), hoverOver(at(0, 4, 29)), click(at(0, 7.5))");
  for (const char *expected :
       {"0D0 waited for the copy of 0O0.", "0B0 waited for the copy of 0L0.",
        "0L0\nRank 0 copies it for 2, from 3 to 5", "The step ends with a reduce."})
    EXPECT_THAT(answer, HasSubstr(expected));
}

TEST_F(Page, PaintsZoomsAndPans) {
  EXPECT_EQ(ask(draw({"gpipe", "-p", "3", "-m", "6"}),
                "colourAt(at(0, 0.5, 2)), colourAt(at(0, 8, 2)), colourAt(at(0, 0.5, 25)),"
                "(byId('critical').click(), colourAt(at(0, 0.5, 25))), (press('+'), span()),"
                "(drag(at(0, 12), at(0, 10)), span()), (drag(at(0, 9), at(0, 19)), span()), "
                "(press('0'), span()),"
                "(canvas.dispatchEvent(new WheelEvent('wheel', {...at(0, 6), deltaY: -300 * "
                "Math.log(3)})), span())"),
            "#8fcaf0\n#eeeeee\n#1c1c1c\n#000000\n6 to 18\n8 to 20\n0 to 12\n0 to 24\n4 to 12");
}

TEST_F(Page, ShowsTwoSchedulesOfOneModel) {
  const std::string answer = ask(draw({"dualpipe-v", "-p", "2", "-m", "4", "--against", "1f1b"}),
                                 "document.title, view.lanes.length, hoverOver(at(2, 1)),"
                                 "hoverOver(at(0, "
                                 "tracks[0].ranks[0].actions.start[tracks[0].ranks[0].actions."
                                 "joinsNext.indexOf(1)] + 1, 20))");
  EXPECT_THAT(answer, HasSubstr("dualpipe-v.sched against 1f1b.sched\n4\n"));
  EXPECT_THAT(answer, HasSubstr("runs it for 2, from 0 to 2")); // It has half as many stages.
  EXPECT_THAT(answer, HasSubstr("3B1: backward"));
  EXPECT_THAT(answer, HasSubstr("It overlaps 0F3."));
}

TEST_F(Page, LaysAMeasurementOverItsPrediction) {
  const std::string slow = folder.write("slow.json", R"({"forward": [1, 1.5]})");
  draw({"1f1b", "-p", "2", "-m", "4", "--costs", slow}, "trace.json");
  Words arguments = {"1f1b", "-p", "2", "-m", "4", "--measured", folder.path("trace.json")};
  EXPECT_THAT(ask(draw(arguments), "shown('answer')"), HasSubstr("take their predicted times"));

  arguments.insert(arguments.end(), {"--costs", folder.write("unit.json", "{}")});
  const std::string answer = ask(draw(arguments), "shown('answer'), hoverOver(at(2, 2))");
  EXPECT_THAT(answer, HasSubstr("the forward of stage 1: 2 s more in all"));
  EXPECT_THAT(answer,
              HasSubstr("for 1.5 s, from 1 s to 2.5 s.\nAs predicted: 1 s, from 1 s to 2 s."));
}

TEST_F(Page, KeepsUsersTextAsTextAndNeedsNoNetwork) {
  const std::string name = "<!--<script><b id=x onclick='1'>&amp;\"\xC3\xA9.csv";
  const std::string page = draw({folder.write(name, "0F0,0B0\n")});
  EXPECT_EQ(ask(page, "byId('title').textContent, !!byId('x'), "
                      "performance.getEntriesByType('resource').length"),
            name + ": 1 rank, 1 stage, 1 microbatch\nfalse\n0");
  EXPECT_THAT(page, Not(HasSubstr("http:")));
  EXPECT_THAT(page, Not(HasSubstr("https:")));
}

TEST_F(Page, SurvivesActionsThatTakeNoTime) {
  const std::string costs =
      folder.write("costs.json", R"({"forward": 0, "backward": 0, "activation": 0})");
  EXPECT_THAT(ask(draw({"1f1b", "-p", "2", "-m", "2", "--costs", costs}),
                  "(press('n'), press('+'), paint(), click(at(0, 0.5)))"),
              HasSubstr("Click a gap"));
}

TEST_F(Page, DrawsFewShapesForAHundredThousandActions) {
  EXPECT_EQ(ask(draw({"zbv", "-p", "16", "-m", "1100"}),
                "shapesInOneFrame() < 500, Math.max(...Array.from({length: 14}, () => (press('+'), "
                "shapesInOneFrame()))) < 10000,"
                "/of stage/.test(hoverOver(at(0, (view.from + view.to) / 2 + 0.1)))"),
            "true\ntrue\ntrue");
}

} // namespace
} // namespace schedc::test

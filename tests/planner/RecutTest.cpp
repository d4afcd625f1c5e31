// Comparisons of schedules, each on its own split of the model that a costs file carries.

#include "compiler/formats/CostsJson.h"
#include "planner/recut/Recutter.h"
#include "tests/planner/Examples.h"
#include "tests/tools/Shell.h"

namespace schedc::planner {
namespace {

using llvm::json::Object;
using testing::Not;

class Recut : public testing::Test {
protected:
  /// In `line`, $JOB is Llama 8B on two ranks with four microbatches, and $SHAPE is its shape.
  test::Outcome shell(const std::string &line) const {
    const test::Outcome outcome = test::runShell(
        folder, "SHAPE='-p 2 -m 4'; JOB='--model " + modelPath("llama-3-8b") +
                    " --gpu h100-80gb --gpus 8 --global-batch 4 --seq-len 4096 --tp 4 --cp 1 "
                    "--pp 2 --micro-batch 1 --recompute none --optimizer-sharding none'; " +
                    line);
    EXPECT_EQ(outcome.status, 0) << line << '\n' << outcome.out << outcome.err;
    return outcome;
  }

  /// Shared out in proportion, this V would give 1F1B a split of 27,5.
  void emitLopsidedCosts() const {
    shell("schedc estimate $JOB --schedule zbv --split 12,15,1,4 --emit-costs costs.json");
  }

  Object bestFor(const std::string &schedule, const std::string &grain = "layers") const {
    return shell("schedc estimate $JOB --json --split " + grain + " --schedule " + schedule).json();
  }

  /// The entry of `name` among the schedules that `line` reports.
  Object entryOf(const std::string &name, const std::string &line) const {
    const Object result = shell(line + " --json").json();
    for (const llvm::json::Value &entry : *result.getArray("schedules"))
      if (entry.getAsObject()->getString("name") == name)
        return *entry.getAsObject();
    ADD_FAILURE() << name << " is not among the results of " << line;
    return {};
  }

  /// Writes costs.json, with one change, to edited.json.
  void edit(llvm::function_ref<void(Object &)> change) const {
    llvm::json::Value costs =
        llvm::cantFail(llvm::json::parse(test::readAll(folder.path("costs.json"))));
    change(*costs.getAsObject());
    folder.write("edited.json", text("{0}", costs));
  }

  test::ScratchFolder folder;
};

std::string field(const Object &object, llvm::StringRef key) {
  return object.get(key) != nullptr ? text("{0}", *object.get(key)) : "no " + key.str();
}

std::string splitAndTime(const Object &object) {
  return field(object, "split") + " takes " + field(object, "makespan");
}

TEST_F(Recut, CompareGivesEachScheduleWhatEstimateFindsForIt) {
  emitLopsidedCosts();
  for (const char *name : {"1f1b", "gpipe", "interleaved-1f1b", "zbv"}) {
    const Object entry =
        entryOf(name, "schedc compare 1f1b gpipe interleaved-1f1b zbv $SHAPE --costs costs.json");
    const Object best = bestFor(name);
    EXPECT_EQ(splitAndTime(entry), splitAndTime(best)) << name;
    EXPECT_EQ(field(entry, "step_seconds"), field(best, "step_seconds")) << name;
  }
}

TEST_F(Recut, TheWholeLibraryGetsSplitsWithItsCopiesAndSlices) {
  emitLopsidedCosts();
  const test::Outcome outcome = shell("schedc compare $SHAPE --costs - < costs.json");
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("layers by stage"), HasSubstr("chimera"),
                                          HasSubstr("seq-1f1b"), Not(HasSubstr("in proportion"))));
}

TEST_F(Recut, APlanKeepsItsSplitAndItsRivalGetsItsOwn) {
  shell("schedc plan $JOB --chunks 2 -o plan");
  const Object sim = shell("schedc sim plan/program.json --costs plan/costs.json --json").json();
  for (const std::string command :
       {"compare plan/program.json 1f1b", "draw plan/program.json --against 1f1b -o page.html"}) {
    const std::string line = "schedc " + command + " --costs plan/costs.json";
    EXPECT_EQ(field(entryOf("plan/program.json", line), "makespan"), field(sim, "makespan"));
    EXPECT_EQ(splitAndTime(entryOf("1f1b", line)), splitAndTime(bestFor("1f1b")));
    EXPECT_EQ(shell(line).err, "");
  }
  EXPECT_THAT(test::readAll(folder.path("page.html")), HasSubstr("; layers "));
}

TEST_F(Recut, AFileDoesNotKeepASplitThatIsFarFromItsBest) {
  shell("schedc compile looped-bfs $SHAPE -o loop.csv && schedc compile zbv $SHAPE -o v.csv && "
        "schedc estimate $JOB --schedule zbv --split 1,15,15,1 --emit-costs costs.json");
  const std::string line = "schedc compare v.csv loop.csv --costs costs.json";
  EXPECT_EQ(splitAndTime(entryOf("v.csv", line)), splitAndTime(bestFor("zbv")));
  EXPECT_EQ(splitAndTime(entryOf("loop.csv", line)), splitAndTime(bestFor("looped-bfs")));
}

TEST_F(Recut, OthersMayCutLayersIfTheGivenSplitDoes) {
  shell("schedc estimate $JOB --split 20.5,11.5 --emit-costs costs.json");
  EXPECT_EQ(splitAndTime(entryOf("zbv", "schedc compare zbv $SHAPE --costs costs.json")),
            splitAndTime(bestFor("zbv", "half-layers")));
}

TEST_F(Recut, ASplitKeepsWithinTheMemoryLimit) {
  emitLopsidedCosts();
  const std::string line = "schedc compare 1f1b $SHAPE --costs costs.json";
  const Object fastest = entryOf("1f1b", line);
  const double limit = 0.99 * fastest.getNumber("peak_memory").value_or(0);
  const Object leaner = entryOf("1f1b", line + " --memory-limit " + number(limit));
  EXPECT_EQ(field(leaner, "fits"), "true");
  EXPECT_NE(field(leaner, "split"), field(fastest, "split"));

  edit([&](Object &costs) { (*costs.getObject("model"))["memory_limit"] = limit; });
  EXPECT_EQ(entryOf("1f1b", "schedc compare 1f1b $SHAPE --costs edited.json"), leaner);
  const test::Outcome tight = shell(
      "schedc draw zbv $SHAPE --costs costs.json --against 1f1b --memory-limit 1GiB -o a.html");
  EXPECT_THAT(tight.out, HasSubstr(", does not fit in 1 GiB"));
  EXPECT_THAT(tight.err, HasSubstr("unfair: '1f1b' does not fit in 1 GiB"));
}

TEST_F(Recut, DrawWarnsIfTheFirstScheduleHasAPoorSplit) {
  emitLopsidedCosts();
  EXPECT_THAT(
      shell("schedc draw looped-bfs $SHAPE --costs costs.json --against 1f1b -o a.html").err,
      HasSubstr("'looped-bfs' keeps the split of the costs, 12,15,1,4, but would do better"));
}

TEST_F(Recut, WithoutAModelOnlyUnequalStagesAreWarnedOf) {
  folder.write("equal.json", R"({"forward": [2, 2.01, 2, 2], "message": [1, 1, 1, 0]})");
  folder.write("unequal.json", R"({"forward": [1, 2, 3, 4]})");
  folder.write("scaled.json", R"({"time_scale": [[1,1,1,1], [1,1,1,1], [1,1,1,1], [2,2,2,2]]})");
  for (const std::string command :
       {"compare", "compare 1f1b", "compare zbv v-min", "draw zbv --against 1f1b -o a.html",
        "draw zbv --against looped-bfs -o a.html", "tune --iterations 1 --recut b.json"}) {
    const auto warningsOn = [&](const char *file) {
      const std::string err = shell("schedc " + command + " $SHAPE --costs " + file).err;
      return llvm::StringRef(err).count("may be unfair: the costs do not say which layers");
    };
    EXPECT_EQ(warningsOn("equal.json"), 0U) << command;
    EXPECT_EQ(warningsOn("unequal.json"), 1U) << command;
    EXPECT_EQ(warningsOn("scaled.json"), 1U) << command;
  }
  EXPECT_EQ(shell("schedc compare zbv $SHAPE --costs unequal.json").err, "");
}

TEST_F(Recut, EditedStagesMakeTheModelUnknownButEditedLinksDoNot) {
  emitLopsidedCosts();
  const std::string line = "schedc compare 1f1b zbv $SHAPE --costs edited.json";
  for (const char *key : {"forward", "backward", "static", "message", "reduce", "time_scale"}) {
    edit([&](Object &costs) { costs[key] = 3; });
    const test::Outcome outcome = shell(line);
    EXPECT_THAT(outcome.err, HasSubstr("no longer follow from their 'model'")) << key;
    EXPECT_THAT(outcome.out, Not(HasSubstr("layers by stage"))) << key;
  }
  edit([](Object &costs) { costs["latency"] = 100; });
  EXPECT_EQ(shell(line).err, "");
  EXPECT_GT(entryOf("1f1b", line).getNumber("makespan"), 200);
}

TEST_F(Recut, AScheduleThatTheModelCannotFillIsWarnedOf) {
  emitLopsidedCosts();
  const test::Outcome outcome = shell("schedc compare looped-bfs $SHAPE -v 18 --costs costs.json");
  EXPECT_THAT(outcome.err, HasSubstr("unfair: 32 layers, an embedding and a head cannot fill 36"));
  EXPECT_THAT(outcome.out, HasSubstr("in proportion"));
}

TEST_F(Recut, TuneSplitsTheModelForEachPlacementAndWritesItOn) {
  emitLopsidedCosts();
  const Object tuned = shell("schedc tune $SHAPE --place linear --whole-backward --iterations 5 "
                             "--costs costs.json --recut recut.json -o tuned.json --json")
                           .json();
  EXPECT_LE(tuned.getNumber("makespan"), bestFor("1f1b").getNumber("makespan"));
  const Object again = entryOf("tuned.json", "schedc compare tuned.json zbv --costs recut.json");
  EXPECT_EQ(splitAndTime(again), splitAndTime(tuned));
  EXPECT_THAT(shell("schedc tune $SHAPE --frontier --iterations 1 --costs costs.json").err,
              HasSubstr("the library's schedules run on the same split"));
}

SourcePtr fileOf(std::string contents) {
  return std::make_shared<SourceFile>(SourceFile{"costs.json", std::move(contents)});
}

TEST(ModelInCosts, ReadsBackAsItWasWritten) {
  const Layout layout{
      .tensor = 2, .pipeline = 2, .recompute = Recompute::full(), .sharding = Sharding::Fsdp};
  const SplitModel model{
      workloadOf(trainingOf("llama-3-8b", 8, 16), layout), {{21, 0, 40, 3}, 2}, {0, 1, 1, 0}};
  std::string written;
  llvm::raw_string_ostream out(written);
  writeCosts(model, out);
  const Costs costs = orAbandon(readCosts(fileOf(written), 4));
  EXPECT_EQ(costs, model.costs());
  const SplitModel read = orAbandon(readSplitModel(fileOf(written), costs)).value_or(SplitModel());
  ASSERT_EQ(read.split, model.split);
  EXPECT_EQ(read.costs(), costs);
  EXPECT_EQ(read.memoryLimit, Costs::unlimited);
}

TEST(ModelInCosts, IsPassedOverUnlessItIsUsed) {
  const auto verdict = [](const char *contents) {
    return verdictOn(readCosts(fileOf(contents), 1).takeError());
  };
  EXPECT_EQ(verdict(R"({"model": {"a": {"b": ["}", 1]} /* } */}, "forward": 2})"), "accepted");
  EXPECT_THAT(verdict(R"({"model": {"a": {})"), HasSubstr("expected '}', found the end"));
  EXPECT_THAT(verdict(R"({"model": "llama"})"), HasSubstr("expected '{'"));
}

TEST(ModelInCosts, IsRefusedIfItContradictsItself) {
  const std::string layer = R"("blocks": [{}], "block_of_half": [0, 0], )";
  const std::string stage = layer + R"("halves_of_stage": [2], )";
  for (const auto &[members, message] : std::vector<std::pair<std::string, const char *>>{
           {"", "two entries for each layer"},
           {R"("block_of_half": [0, 0])", "names a block that"},
           {layer + R"("halves_of_stage": [1, 2])", "must add up"},
           {stage, "must give each stage a rank"},
           {stage + R"("rank_of_stage": [1])", "no more ranks than stages"},
           {stage + R"("rank_of_stage": [0], "prediction_stage": 1)", "past the last stage"},
           {R"("head": {"forward": -1})", "expected a number from 0"},
           {R"("head": {"forwards": 1})", "did you mean 'forward'"}}) {
    const SourcePtr file = fileOf("{\n\"model\": {" + members + "}}");
    EXPECT_THAT(verdictOn(Recutter::read(file, Costs(1), Costs::unlimited).takeError()),
                testing::AllOf(testing::StartsWith("2: syntax"), HasSubstr(message),
                               HasSubstr("or remove 'model'")));
  }
}

} // namespace
} // namespace schedc::planner

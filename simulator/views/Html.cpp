#include "simulator/views/Html.h"

#include "compiler/Limits.h"
#include "simulator/CriticalPath.h"
#include "simulator/views/Style.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

namespace schedc {
namespace {

using llvm::json::OStream;

constexpr llvm::StringLiteral page =
#include "simulator/Page.inc"
    ;

struct Timed {
  const Instruction &instruction;
  Interval time;

  Action action() const { return instruction.action(); }
};

/// Writes a track as page/tracks.js reads it: for each rank, a list for each property.
class TrackWriter {
public:
  TrackWriter(const Track &track, OStream &json)
      : track(track), program(track.timeline.program), json(json),
        figures(figuresOf(track.timeline)), palette(program.shape), actions(program.shape.ranks),
        traffic(program.shape.ranks), facts(program.shape, {}) {
    for (int rank = 0; rank < program.shape.ranks; ++rank)
      for (const auto &[each, time] :
           llvm::zip(program.ranks[rank].instructions, track.timeline.times[rank]))
        add(rank, {each, time});
    for (const Action action : track.criticalPath)
      facts[action].isCritical = true;
  }

  void write() {
    json.attribute("title", titleOf(program.shape, program.provenance));
    json.attribute("caption", captionOf(figures));
    json.attribute("isMeasured", track.isMeasured);
    json.attribute("makespan", figures.makespan());
    json.attribute("phases", program.provenance.phases);
    json.attribute("rankOfStage", program.shape.rankOfStage);
    json.attributeArray("passes", [&] {
      for (const Pass pass : passesIn(program))
        json.object([&] { writePass(pass); });
    });
    json.attributeArray("ranks", [&] {
      for (int rank = 0; rank < program.shape.ranks; ++rank)
        json.object([&] { writeRank(rank); });
    });
  }

private:
  struct Facts {
    /// Among its rank's actions.
    int index = none;
    double receivedAt = 0;
    bool isCritical = false;
  };

  void add(int rank, const Timed &timed) {
    if (timed.instruction.op == Op::Compute) {
      facts[timed.action()].index = static_cast<int>(actions[rank].size());
      actions[rank].push_back(timed);
    } else if (timed.instruction.stream() == Stream::Communication && timed.time.length() > 0) {
      traffic[rank].push_back(timed);
    }
    if (timed.instruction.op == Op::Receive)
      facts[timed.action()].receivedAt = timed.time.end;
  }

  template <typename Items, typename Property>
  void column(llvm::StringRef name, const Items &items, Property property) {
    json.attributeArray(name, [&] {
      for (const auto &item : items) {
        const auto value = std::invoke(property, item);
        if constexpr (std::is_same_v<decltype(value), const double>)
          json.rawValue(number(value)); // LLVM would write seventeen digits.
        else
          json.value(value);
      }
    });
  }

  void writeTimes(llvm::ArrayRef<Timed> items) {
    column("start", items, [](const Timed &each) { return each.time.start; });
    column("end", items, [](const Timed &each) { return each.time.end; });
  }

  void writePass(Pass pass) {
    const auto stages = llvm::seq(0, program.shape.stages());
    json.attribute("letter", std::string(1, letterOf(pass)));
    json.attribute("meaning", meaningOf(pass));
    column("fill", stages, [&](int stage) { return palette.of({stage, pass, 0}).hex(); });
    column("ink", stages, [&](int stage) { return palette.of({stage, pass, 0}).ink().hex(); });
  }

  void writeActions(llvm::ArrayRef<Timed> row) {
    writeTimes(row);
    std::string letters;
    for (const Timed &each : row)
      letters += letterOf(each.action().pass);
    json.attribute("letter", letters);
    column("stage", row, [](const Timed &each) -> int { return each.action().stage; });
    column("microbatch", row, [](const Timed &each) { return each.action().microbatch; });
    column("phase", row, [](const Timed &each) -> int { return each.instruction.step.phase; });
    column("joinsNext", row,
           [](const Timed &each) -> int { return each.instruction.step.joinsNext; });
    column("isCritical", row,
           [&](const Timed &each) -> int { return facts[each.action()].isCritical; });
    // The action of another rank whose tensor this one takes.
    column("sourceRank", row,
           [&](const Timed &each) { return program.shape.sourceOf(each.action()); });
    column("sourceIndex", row, [&](const Timed &each) {
      return program.shape.sourceOf(each.action()) == none ? none
                                                           : facts[onward(each.action(), -1)].index;
    });
    column("receivedAt", row, [&](const Timed &each) { return facts[each.action()].receivedAt; });
  }

  void writeRank(int rank) {
    json.attribute("idle", figures.ranks[rank].idleWithin(figures.makespan()));
    json.attributeObject("actions", [&] { writeActions(actions[rank]); });
    json.attributeObject("traffic", [&] {
      writeTimes(traffic[rank]);
      column("name", traffic[rank], [](const Timed &each) { return each.instruction.name(); });
    });
    if (track.memory.empty())
      return;
    json.attributeObject("memory", [&] {
      json.attribute("floor", track.memory[rank].floor);
      column("during", track.memory[rank].levels, &Track::Level::during);
      column("after", track.memory[rank].levels, &Track::Level::after);
    });
  }

  const Track &track;
  const Program &program;
  OStream &json;
  const Figures figures;
  const Palette palette;
  std::vector<std::vector<Timed>> actions;
  std::vector<std::vector<Timed>> traffic;
  ActionTable<Facts> facts;
};

} // namespace

llvm::Expected<Track> simulatedTrack(const Source &source, const Costs &costs) {
  const Schedule &schedule = *source.schedule();
  if (std::ssize(schedule.steps) > limits::actionsInPage)
    return refuse(pastLimit(limits::actionsInPage, "actions in a page")
                      .note("a .json trace has no such limit"));
  llvm::Expected<Timeline> timeline = timelineOf(source, costs);
  if (!timeline)
    return timeline.takeError();
  llvm::Expected<MemoryModel> model = memoryModelOf(source, costs);
  if (!model)
    return model.takeError();

  Track track{std::move(*timeline)};
  track.criticalPath = criticalPath(track.timeline);
  for (int rank = 0; rank < schedule.shape.ranks; ++rank) {
    std::vector<Track::Level> &levels =
        track.memory.emplace_back(Track::Memory{model->floorOf(rank)}).levels;
    model->forEachLevel(rank, [&](int cell, double during, double after) {
      levels.insert(levels.end(), schedule.cell(cell).size(), {during, after});
    });
  }
  return track;
}

void writeHtml(llvm::ArrayRef<Track> tracks, llvm::raw_ostream &out) {
  std::string data;
  llvm::raw_string_ostream dataOut(data);
  OStream json(dataOut);
  json.array([&] {
    for (const Track &track : tracks)
      json.object([&] { TrackWriter(track, json).write(); });
  });

  // Users' text is only ever in the data, where without a "<" it cannot end the script element.
  const auto [before, after] = page.split("<!-- tracks -->");
  out << before;
  llvm::interleave(llvm::split(data, '<'), out, "\\u003c");
  out << after;
}

} // namespace schedc

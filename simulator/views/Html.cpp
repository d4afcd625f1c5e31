#include "simulator/views/Html.h"

#include "simulator/CriticalPath.h"
#include "simulator/IdleTime.h"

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
  TrackWriter(const Panel &panel, OStream &json)
      : track(panel.track), program(track.timeline.program), json(json), figures(panel.figures),
        palette(panel.palette), actions(program.shape.ranks), beside(program.shape.ranks),
        facts(program.shape, {}), arrivals(latestArrivals(track.timeline)),
        idleTime(track.idleTime.empty() ? idleTimeOf(track.timeline, track.isMeasured)
                                        : track.idleTime) {
    for (int rank = 0; rank < program.shape.ranks; ++rank)
      for (const auto &[instruction, time] :
           llvm::zip(program.ranks[rank].instructions, track.timeline.times[rank]))
        add(rank, {instruction, time});
    for (const Action action : track.criticalPath)
      facts[action].isCritical = true;
  }

  void write() {
    if (track.memoryLimit != Costs::unlimited)
      json.attribute("memoryLimit", track.memoryLimit);
    json.attribute("isMeasured", track.isMeasured);
    json.attribute("makespan", figures.makespan());
    json.attribute("phases", program.provenance.phases);
    json.attribute("chunks", palette.chunks());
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
    bool isCritical = false;
  };

  void add(int rank, Timed timed) {
    const Lane lane = timed.instruction.lane();
    if (lane != Lane::Compute && timed.time.length() > 0)
      beside[rank][lane].push_back(timed);
    if (timed.instruction.op != Op::Compute)
      return;
    std::vector<Timed> &row = actions[rank];
    if (lane == Lane::Copy) // In the row it only starts its copy, after the F that there must be.
      timed.time = {row.back().time.end, row.back().time.end};
    facts[timed.action()].index = static_cast<int>(row.size());
    row.push_back(timed);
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
    column("start", items, [](const Timed &timed) { return timed.time.start; });
    column("end", items, [](const Timed &timed) { return timed.time.end; });
  }

  void writePass(Pass pass) {
    const auto shades = llvm::seq(0, palette.chunks());
    json.attribute("letter", std::string(1, letterOf(pass)));
    json.attribute("meaning", verbOf(pass).meaning);
    json.attribute("computes", computes(pass));
    column("fill", shades, [&](int chunk) { return palette.of(pass, chunk).hex(); });
    column("ink", shades, [&](int chunk) { return palette.of(pass, chunk).ink().hex(); });
  }

  void writeActions(llvm::ArrayRef<Timed> row) {
    writeTimes(row);
    std::string letters;
    for (const Timed &timed : row)
      letters += letterOf(timed.action().pass);
    json.attribute("letter", letters);
    column("stage", row, [](const Timed &timed) -> int { return timed.action().stage; });
    column("chunk", row, [&](const Timed &timed) { return palette.chunkOf(timed.action()); });
    column("microbatch", row, [](const Timed &timed) { return timed.action().microbatch; });
    column("phase", row, [](const Timed &timed) -> int { return timed.instruction.step.phase; });
    column("joinsNext", row,
           [](const Timed &timed) -> int { return timed.instruction.step.joinsNext; });
    column("isCritical", row,
           [&](const Timed &timed) -> int { return facts[timed.action()].isCritical; });
    // The action whose message or copy is the last to come to this one.
    const auto ofArrival = [&](auto otherwise, auto property) {
      return [this, otherwise, property](const Timed &timed) {
        const std::optional<Arrival> &arrival = arrivals[timed.action()];
        return arrival ? property(*arrival) : otherwise;
      };
    };
    column("sourceRank", row,
           ofArrival(none, [&](Arrival last) { return program.shape.rankOf(last.maker); }));
    column("sourceIndex", row,
           ofArrival(none, [&](Arrival last) { return facts[last.maker].index; }));
    column("receivedAt", row, ofArrival(0.0, [](Arrival last) { return last.time; }));
  }

  void writeRank(int rank) {
    json.attribute("idle", idleTime[rank].total());
    column("idleByCause", idleTime[rank].times, std::identity());
    json.attributeObject("actions", [&] { writeActions(actions[rank]); });
    json.attributeArray("strips", [&] {
      for (const auto &[lane, items] : beside[rank])
        json.object([&] {
          json.attribute("kind", nameOf(lane));
          writeTimes(items);
          column("name", items, [](const Timed &timed) { return timed.instruction.name(); });
        });
    });
    if (track.memory.empty())
      return;
    json.attributeObject("memory", [&] {
      json.attribute("floor", track.memory[rank].floor);
      json.attribute("peak", track.memory[rank].peak);
      column("during", track.memory[rank].levels, &Track::Level::during);
      column("after", track.memory[rank].levels, &Track::Level::after);
    });
  }

  const Track &track;
  const Program &program;
  OStream &json;
  const Figures &figures;
  const Palette &palette;
  std::vector<std::vector<Timed>> actions;
  /// For each rank, what takes time on its other lanes.
  std::vector<std::map<Lane, std::vector<Timed>>> beside;
  ActionTable<Facts> facts;
  const ActionTable<std::optional<Arrival>> arrivals;
  const std::vector<TimeByCause> idleTime;
};

/// From Paul Tol's muted scheme, which colour-blind readers can tell apart.
const char *colourOf(Cause cause) {
  // In the order of `Cause`.
  static constexpr std::array<const char *, causes.size()> colours = {
      "#999999", "#cc6677", "#332288", "#44aa99", "#aa4499", "#ddcc77", "#882255"};
  return colours[static_cast<size_t>(cause)];
}

void writeScene(const Scene &scene, OStream &json) {
  const auto writeUnit = [&](llvm::StringRef key, const Unit &unit) {
    json.attribute(key, llvm::json::Object{{"name", unit.name}, {"inCosts", unit.inCosts}});
  };
  double peak = 0;
  for (const Panel &panel : scene.panels)
    peak = std::max(peak, panel.track.peakMemory());
  json.attribute("title", scene.title);
  json.attribute("duration", scene.duration);
  json.attribute("window", {scene.window.start, scene.window.end});
  json.attribute("isFull", scene.isFull);
  writeUnit("timeUnit", scene.timeUnit);
  writeUnit("memoryUnit", unitForSize(peak, scene.memoryUnit));
  json.attributeArray("causes", [&] {
    for (const CauseInWords &cause : causes)
      json.value(llvm::json::Object{
          {"name", cause.name}, {"meaning", cause.meaning}, {"colour", colourOf(cause.cause)}});
  });
  json.attributeArray("tracks", [&] {
    for (const Panel &panel : scene.panels)
      json.object([&] {
        json.attribute("role", panel.role);
        json.attribute("heading", scene.headingOf(panel));
        TrackWriter(panel, json).write();
      });
  });
}

} // namespace

llvm::Error writeHtml(const Scene &scene, llvm::raw_ostream &out) {
  for (const Panel &panel : scene.panels)
    if (llvm::Error error = checkExplorable(panel.timeline().program))
      return error;
  std::string data;
  llvm::raw_string_ostream dataOut(data);
  OStream json(dataOut);
  json.object([&] { writeScene(scene, json); });

  // Users' text is only ever in the data, where without a "<" it cannot end the script element.
  const auto [before, after] = page.split("<!-- scene -->");
  out << before;
  llvm::interleave(llvm::split(data, '<'), out, "\\u003c");
  out << after;
  return llvm::Error::success();
}

} // namespace schedc

#include "simulator/views/ChromeTrace.h"

#include "compiler/Limits.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

#include <cmath>

namespace schedc {
namespace {

using llvm::json::Object;

/// For one lane, when each of its threads is free.
using Threads = std::vector<double>;

class TraceWriter {
public:
  TraceWriter(const Timeline &timeline, Interval window, const Unit &unit, llvm::raw_ostream &out)
      : timeline(timeline), window(window), nanosecondsInUnit(1e9 * unit.worth / unit.inCosts),
        json(out) {}

  void write(const std::string &title, bool isSimulated) {
    const Figures figures = figuresOf(timeline);
    llvm::json::Array idle;
    for (const RankFigures &rank : figures.ranks)
      idle.push_back(rank.idleWithin(figures.makespan()));
    Object other{{"schedule", title}, {"makespan", figures.makespan()}, {"idle", std::move(idle)}};
    if (isSimulated) // So that `explain` does not blame the host for the latency.
      other["simulated"] = true;
    if (window != allTime)
      other["window"] = {window.start, window.end};
    json.object([&] {
      json.attribute("otherData", std::move(other));
      json.attributeArray("traceEvents", [&] {
        for (int rank = 0; rank < timeline.program.shape.ranks; ++rank)
          writeRank(rank);
      });
    });
  }

private:
  struct Event {
    const Instruction &instruction;
    /// In whole nanoseconds, which is what Perfetto keeps. Had it to round a start and a length
    /// itself, an event could come to end after the start of the next.
    Interval time;
    /// Among those of its lane.
    int thread = 0;
  };

  std::vector<Event> eventsOf(int rank) const {
    std::vector<Event> events;
    for (const auto &[instruction, time] :
         llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank]))
      if (reachesInto(time, window))
        events.push_back({instruction,
                          {std::round(time.start * nanosecondsInUnit),
                           std::round(time.end * nanosecondsInUnit)}});
    return events;
  }

  /// Gives each event the first thread of its lane that is free.
  static std::map<Lane, Threads> assignThreads(std::vector<Event> &events) {
    std::vector<Event *> byTime(llvm::pointer_iterator(events.begin()),
                                llvm::pointer_iterator(events.end()));
    std::ranges::stable_sort(byTime, {}, [](const Event *event) {
      return std::pair(event->time.start, event->time.end);
    });
    std::map<Lane, Threads> lanes = {{Lane::Compute, {0.0}}, {Lane::Communication, {0.0}}};
    for (Event *event : byTime) {
      Threads &threads = lanes[event->instruction.lane()];
      const auto isFree = [&](double freeAt) { return freeAt <= event->time.start; };
      event->thread = static_cast<int>(llvm::find_if(threads, isFree) - threads.begin());
      threads.resize(std::max<size_t>(threads.size(), event->thread + 1));
      threads[event->thread] = event->time.end;
    }
    return lanes;
  }

  void writeName(const char *what, int rank, const std::string &name) {
    json.value(Object{{"ph", "M"},
                      {"name", what},
                      {"pid", rank},
                      {"tid", nextId},
                      {"args", Object{{"name", name}}}});
  }

  void writeRank(int rank) {
    std::vector<Event> events = eventsOf(rank);
    writeName("process_name", rank, text("rank {0}", rank));
    std::map<Lane, int> firstIds;
    for (const auto &[lane, threads] : assignThreads(events)) {
      firstIds[lane] = nextId;
      for (size_t thread = 0; thread < threads.size(); ++thread, ++nextId)
        writeName("thread_name", rank,
                  thread == 0 ? nameOf(lane).str() : text("{0} {1}", nameOf(lane), thread + 1));
    }
    for (const Event &event : events)
      json.object(
          [&] { writeEvent(event, rank, firstIds[event.instruction.lane()] + event.thread); });
  }

  void writeMicroseconds(llvm::StringRef key, double nanoseconds) {
    json.attributeBegin(key);
    json.rawValue(number(nanoseconds / 1e3, 15));
    json.attributeEnd();
  }

  void writeEvent(const Event &event, int rank, int threadId) {
    const Instruction &instruction = event.instruction;
    Object details{{"stage", instruction.action().stage}};
    if (instruction.hasMicrobatch())
      details["microbatch"] = instruction.action().microbatch;
    if (instruction.distance != 1)
      details["peer_stage"] = instruction.peerStage();
    if (instruction.step.phase != 0)
      details["phase"] = timeline.program.provenance.phases[instruction.step.phase];
    json.attribute("args", std::move(details));
    json.attribute("cat", instruction.kind());
    writeMicroseconds("dur", event.time.length());
    json.attribute("name", instruction.name());
    json.attribute("ph", "X");
    json.attribute("pid", rank);
    json.attribute("tid", threadId);
    writeMicroseconds("ts", event.time.start);
  }

  const Timeline &timeline;
  const Interval window;
  const double nanosecondsInUnit;
  llvm::json::OStream json;
  /// Perfetto numbers threads as Linux does: no two alike, and none like a process.
  int nextId = 100'000;
  static_assert(limits::ranks < 100'000);
};

} // namespace

void writeChromeTrace(const Timeline &timeline, llvm::raw_ostream &out) {
  TraceWriter(timeline, allTime, units::seconds, out)
      .write(titleOf(timeline.program.shape, timeline.program.provenance), /*isSimulated=*/false);
  out << '\n';
}

void writeChromeTrace(const Scene &scene, llvm::raw_ostream &out) {
  TraceWriter(scene.panels.front().timeline(), scene.hasWindow() ? scene.window : allTime,
              scene.timeUnit, out)
      .write(scene.title, !scene.panels.front().track.isMeasured);
  out << '\n';
}

} // namespace schedc

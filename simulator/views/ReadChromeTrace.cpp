#include "simulator/views/ReadChromeTrace.h"

#include "compiler/Limits.h"
#include "compiler/formats/JsonReader.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

using llvm::StringRef;

struct Event {
  Location where;
  std::string type = {};
  std::string kind = {};
  int rank = none;
  int stage = none;
  int microbatch = 0;
  int peerStage = none;
  std::optional<double> start = {};
  std::optional<double> length = {};
};

class TraceReader {
public:
  TraceReader(const SourcePtr &file, const SoundSchedule &schedule)
      : file(file), json(file), schedule(schedule), shape(schedule->shape),
        timeline{{shape, std::vector<RankProgram>(shape.ranks), schedule->provenance},
                 ProgramTimes(shape.ranks)},
        nextStep(schedule->rowStarts), lastStart(shape.ranks) {}

  Timeline read() && {
    if (JsonReader(file).seekMember("schemaVersion"))
      abandon(Diagnostic{
          Code::Syntax,
          "this is a trace of torch.profiler's, and of one rank",
          {file}}.note("`schedc explain TRACE... -o FILE` draws those of all ranks"));
    if (!json.seekMember("traceEvents"))
      JsonReader::fail({file}, "this is no trace: it has no 'traceEvents'");
    json.readArray([&] {
      if (const Event event = readEvent(); event.type != "M")
        add(event);
    });
    for (int rank = 0; rank < shape.ranks; ++rank)
      if (nextStep[rank] != schedule->rowEnd(rank))
        mismatch({file}, text("rank {0} never runs {1}", rank,
                              schedule->steps[nextStep[rank]].action.str()));
    for (std::vector<Interval> &times : timeline.times)
      for (Interval &time : times)
        time = {std::max(0.0, time.start - origin), std::max(0.0, time.end - origin)};
    return std::move(timeline);
  }

private:
  [[noreturn]] static void mismatch(Location where, const std::string &how) {
    abandon({Code::Mismatch, "this trace is not of this schedule: " + how, std::move(where)});
  }

  double readSeconds() {
    const Location where = json.here();
    const double microseconds = json.readNumber();
    if (microseconds < 0 || microseconds > limits::cost)
      JsonReader::fail(where, text("a time must be from 0 to {0}", number(limits::cost)));
    return microseconds / 1e6;
  }

  Event readEvent() {
    Event event{json.here()};
    const auto readDetail = [&](StringRef key) {
      if (key == "stage")
        event.stage = json.readInteger(0, limits::stages);
      else if (key == "microbatch")
        event.microbatch = json.readInteger(0, limits::actions);
      else if (key == "peer_stage")
        event.peerStage = json.readInteger(0, limits::stages);
      else
        json.readString();
    };
    json.readObject({"ph", "name", "cat", "pid", "tid", "ts", "dur", "args"}, [&](StringRef key) {
      if (key == "ph")
        event.type = json.readString();
      else if (key == "cat")
        event.kind = json.readString();
      else if (key == "pid")
        event.rank = json.readInteger(0, limits::ranks);
      else if (key == "ts")
        event.start = readSeconds();
      else if (key == "dur")
        event.length = readSeconds();
      else if (key == "args")
        json.readObject({"name", "stage", "microbatch", "peer_stage", "phase"}, readDetail);
      else if (key == "name")
        json.readString();
      else
        json.readNumber();
    });
    return event;
  }

  void add(const Event &event) {
    std::optional<Instruction> instruction = instructionOfKind(event.kind);
    if (event.type != "X" || !instruction || event.rank == none || event.stage == none ||
        !event.start || !event.length)
      JsonReader::fail(event.where, "this is not an event that schedc writes");
    const int rank = event.rank;
    const Action action =
        instruction->step.action = {event.stage, instruction->action().pass, event.microbatch};
    const bool hasPeer = !instruction->isTransfer() ||
                         ((event.peerStage == none || instruction->setPeerStage(event.peerStage)) &&
                          shape.edgeOf(instruction->message()) != none);
    if (!shape.contains(action) || !hasPeer || rank >= shape.ranks ||
        !(instruction->hasMicrobatch() ? shape.rankOf(action) == rank
                                       : shape.holds(rank, action.stage)))
      mismatch(event.where, text("rank {0} has no {1}", rank, instruction->name()));

    if (instruction->op == Op::Compute) {
      if (nextStep[rank] == schedule->rowEnd(rank))
        mismatch(event.where, text("rank {0} runs {1} after its last action", rank, action.str()));
      instruction->step = schedule->steps[nextStep[rank]++];
      if (instruction->action() != action)
        mismatch(event.where, text("rank {0} runs {1} in place of {2}", rank, action.str(),
                                   instruction->name()));
      if (instruction->lane() == Lane::Compute &&
          *event.start < std::exchange(lastStart[rank], *event.start))
        JsonReader::fail(event.where,
                         text("{0} starts earlier than the action before it", action.str()));
      origin = std::min(origin, *event.start);
    }
    timeline.program.ranks[rank].instructions.push_back(*instruction);
    timeline.times[rank].push_back({*event.start, *event.start + *event.length});
  }

  const SourcePtr file;
  JsonReader json;
  const SoundSchedule &schedule;
  const Shape &shape;
  Timeline timeline;
  std::vector<int> nextStep;
  std::vector<double> lastStart;
  double origin = Costs::unlimited;
};

} // namespace

llvm::Expected<Timeline> readChromeTrace(const SourcePtr &file, const SoundSchedule &schedule) {
  return attempt([&] { return TraceReader(file, schedule).read(); });
}

} // namespace schedc

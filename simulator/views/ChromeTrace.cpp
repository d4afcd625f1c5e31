#include "simulator/views/ChromeTrace.h"

#include "simulator/views/Style.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

#include <set>

namespace schedc {
namespace {

using llvm::json::Object;

void writeRank(const Timeline &timeline, int rank, llvm::json::OStream &json) {
  const auto name = [&](const char *what, Lane lane, const std::string &words) {
    json.value(Object{{"ph", "M"},
                      {"name", what},
                      {"pid", rank},
                      {"tid", static_cast<int>(lane)},
                      {"args", Object{{"name", words}}}});
  };
  name("process_name", Lane::Compute, text("rank {0}", rank));
  std::set<Lane> lanes = {Lane::Compute, Lane::Communication};
  for (const Instruction &instruction : timeline.program.ranks[rank].instructions)
    lanes.insert(instruction.lane());
  for (const Lane lane : lanes)
    name("thread_name", lane, nameOf(lane).str());

  constexpr double microseconds = 1e6;
  for (const auto &[instruction, time] :
       llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
    Object details{{"stage", instruction.action().stage}};
    if (instruction.hasMicrobatch())
      details["microbatch"] = instruction.action().microbatch;
    if (instruction.distance != 1)
      details["peer_stage"] = instruction.peerStage();
    if (instruction.step.phase != 0)
      details["phase"] = timeline.program.provenance.phases[instruction.step.phase];
    json.value(Object{{"ph", "X"},
                      {"name", instruction.name()},
                      {"cat", instruction.kind()},
                      {"pid", rank},
                      {"tid", static_cast<int>(instruction.lane())},
                      {"ts", time.start * microseconds},
                      {"dur", time.length() * microseconds},
                      {"args", std::move(details)}});
  }
}

} // namespace

void writeChromeTrace(const Timeline &timeline, llvm::raw_ostream &out) {
  const Figures figures = figuresOf(timeline);
  const double makespan = figures.makespan();
  llvm::json::Array idle;
  for (const RankFigures &rank : figures.ranks)
    idle.push_back(rank.idleWithin(makespan));

  llvm::json::OStream json(out);
  json.object([&] {
    json.attribute("otherData", Object{{"schedule", titleOf(timeline.program.shape,
                                                            timeline.program.provenance)},
                                       {"makespan", makespan},
                                       {"idle", std::move(idle)}});
    json.attributeArray("traceEvents", [&] {
      for (int rank = 0; rank < timeline.program.shape.ranks; ++rank)
        writeRank(timeline, rank, json);
    });
  });
  out << '\n';
}

} // namespace schedc

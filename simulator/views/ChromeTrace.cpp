#include "simulator/views/ChromeTrace.h"

#include "simulator/views/Style.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

namespace schedc {
namespace {

using llvm::json::Object;

void writeRank(const Timeline &timeline, int rank, llvm::json::OStream &json) {
  const auto name = [&](const char *what, Stream stream, const std::string &words) {
    json.value(Object{{"ph", "M"},
                      {"name", what},
                      {"pid", rank},
                      {"tid", static_cast<int>(stream)},
                      {"args", Object{{"name", words}}}});
  };
  name("process_name", Stream::Compute, text("rank {0}", rank));
  for (const Stream stream : {Stream::Compute, Stream::Communication})
    name("thread_name", stream, nameOf(stream).str());

  constexpr double microseconds = 1e6;
  for (const auto &[each, time] :
       llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
    Object details{{"stage", each.action().stage}};
    if (each.hasMicrobatch())
      details["microbatch"] = each.action().microbatch;
    if (each.step.phase != 0)
      details["phase"] = timeline.program.provenance.phases[each.step.phase];
    json.value(Object{{"ph", "X"},
                      {"name", each.name()},
                      {"cat", each.kind()},
                      {"pid", rank},
                      {"tid", static_cast<int>(each.stream())},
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

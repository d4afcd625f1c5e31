#include "simulator/views/Folding.h"

#include "compiler/Limits.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

namespace schedc {
namespace {

/// It ends before it starts if there is none, as in GPipe.
Interval steadyStateOf(const Timeline &timeline) {
  Interval steady = allTime;
  for (const auto &[rank, times] : llvm::zip(timeline.program.ranks, timeline.times)) {
    std::optional<double> firstForward;
    std::optional<double> firstBackward;
    double lastForward = Costs::unlimited;
    for (const auto &[instruction, time] : llvm::zip(rank.instructions, times)) {
      const Flow flow = isCell(instruction) ? instruction.action().verb().flow : Flow::None;
      if (flow == Flow::Forward) {
        firstForward = firstForward.value_or(time.end);
        lastForward = time.start;
      } else if (flow == Flow::Backward) {
        firstBackward = firstBackward.value_or(time.end);
      }
    }
    steady.start = std::max(steady.start, firstBackward.value_or(firstForward.value_or(0)));
    steady.end = std::min(steady.end, lastForward);
  }
  return steady;
}

/// In order, with those that touch made one.
std::vector<Interval> merged(std::vector<Interval> stretches) {
  std::ranges::sort(stretches, {}, &Interval::start);
  std::vector<Interval> result;
  for (const Interval stretch : stretches) {
    if (result.empty() || stretch.start > result.back().end)
      result.push_back(stretch);
    else
      result.back().end = std::max(result.back().end, stretch.end);
  }
  return result;
}

} // namespace

std::vector<Interval> fillAndDrain(const Scene &scene) {
  const auto [start, end] = scene.window;
  std::vector<Interval> stretches = {{start, start}, {end, end}};
  for (const Panel &panel : scene.panels) {
    const Interval steady = steadyStateOf(panel.timeline());
    stretches.push_back(clipped({0, steady.start}, scene.window));
    stretches.push_back(clipped({steady.end, panel.figures.makespan()}, scene.window));
  }
  return merged(std::move(stretches));
}

std::vector<Section> foldBetween(std::vector<Interval> stretches, Interval window,
                                 llvm::function_ref<double(double)> lengthFor) {
  for (Interval &stretch : stretches) {
    const double length = lengthFor(stretch.length());
    stretch = clipped(stretch.start == window.start ? Interval{window.start, window.start + length}
                                                    : Interval{stretch.end - length, stretch.end},
                      window);
  }
  std::vector<Section> sections;
  for (const Interval stretch : merged(std::move(stretches))) {
    if (!sections.empty())
      sections.push_back({{sections.back().time.end, stretch.start}, /*isSummary=*/true});
    sections.push_back({stretch});
  }
  return sections;
}

std::vector<std::string> notesOnSummaries(const Scene &scene, llvm::ArrayRef<Section> sections,
                                          LabelledWindow labelled) {
  const auto *first = llvm::find_if(sections, std::mem_fn(&Section::isSummary));
  if (first == sections.end())
    return {};
  const std::string more = howToSeeMore(scene, first->time, labelled);
  if (sections.size() == 1)
    return {"The actions do not fit one by one, so this is a summary.", more};
  std::vector<std::string> spans;
  for (const Section &section : sections)
    if (section.isSummary)
      spans.push_back(scene.spanInWords(section.time));
  return {text("The steady state, {0}, is folded into a summary.", llvm::join(spans, " and ")),
          more};
}

std::string howToSeeMore(const Scene &scene, Interval time, LabelledWindow labelled) {
  const double unit = scene.timeUnit.inCosts;
  constexpr double widestRatio = 2.5; // Between one round step and the next.
  const double length = tickStep(std::min(labelled.longest, time.length()) / unit / widestRatio);
  const double start = length * std::floor((time.start + time.end) / 2 / unit / length);
  const std::string window =
      text("--window {0}..{1}", number(start, 10), number(start + length, 10));
  if (labelled.needsFull)
    return window + " --full shows a part.";
  const bool offersFull = !scene.isFull && scene.actionsInWindow() <= limits::actionsInPicture;
  return window + (offersFull ? " shows a part, and --full every action." : " shows a part.");
}

} // namespace schedc

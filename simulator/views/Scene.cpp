#include "simulator/views/Scene.h"

#include "compiler/Limits.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <set>

namespace schedc {
namespace {

/// Shorter times have no usable inverse.
constexpr double instant = 1e-200;
/// The smallest share of a step that a view tells apart.
constexpr double resolution = 1e-9;

bool hasMeasurement(const Scene &scene) { return scene.panels.front().track.isMeasured; }

std::string titleOf(const Panel &panel) {
  return titleOf(panel.shape(), panel.timeline().program.provenance);
}

std::string defaultTitleOf(const Scene &scene) {
  const Panel &last = scene.panels.back();
  if (scene.panels.size() == 1)
    return titleOf(last);
  if (hasMeasurement(scene))
    return titleOf(last) + ", measured and predicted";
  const auto nameOf = [](const Panel &panel) {
    return llvm::StringRef(titleOf(panel)).rsplit(": ").first.str();
  };
  return nameOf(scene.panels.front()) + " against " + nameOf(last);
}

Unit timeUnitOf(const Scene &scene, const Unit &wanted) {
  const Unit own = hasMeasurement(scene) ? units::seconds : scene.panels.front().track.timeUnit;
  const bool isBrief = own == units::seconds && scene.duration < 1;
  return own.printedIn(isBrief && !wanted.isKnown() ? units::milliseconds : wanted);
}

llvm::Expected<Interval> windowOf(const Scene &scene, Interval wanted) {
  const double scale = scene.timeUnit.inCosts;
  const Interval window = clipped({wanted.start * scale, wanted.end * scale}, {0, scene.duration});
  if (window.length() > scene.duration * resolution)
    return window;
  return refuse({Code::Usage, text("the window holds none of the step, which runs from {0}",
                                   scene.spanInWords({0, scene.duration}))});
}

/// Calls `visit` with each instruction of the scene and its time.
template <typename Visit> void forEachInstruction(const Scene &scene, Visit visit) {
  for (const Panel &panel : scene.panels)
    for (const auto &[rank, times] :
         llvm::zip(panel.timeline().program.ranks, panel.timeline().times))
      for (const auto &[instruction, time] : llvm::zip(rank.instructions, times))
        visit(instruction, time);
}

} // namespace

llvm::Expected<Scene> Scene::of(llvm::ArrayRef<Track> tracks, const ViewOptions &options) {
  assert((tracks.size() == 1 || tracks.size() == 2) && "a scene has one or two tracks");
  Scene scene{.isFull = options.isFull};
  const auto add = [&](const Track &track, const char *role) {
    scene.panels.push_back(
        {track, role, figuresOf(track.timeline), Palette(track.timeline.program.shape)});
    scene.duration = std::max(scene.duration, scene.panels.back().figures.makespan());
  };
  const Track &first = tracks.front();
  const Track &last = tracks.back();
  if (tracks.size() == 1) {
    add(first, "");
  } else if (first.isMeasured == last.isMeasured) {
    add(first, "A");
    add(last, "B");
  } else {
    add(first.isMeasured ? first : last, "measured");
    add(first.isMeasured ? last : first, "predicted");
  }
  if (scene.duration < instant)
    scene.duration = 1;

  scene.title = options.title.empty() ? defaultTitleOf(scene) : printable(options.title);
  scene.timeUnit = timeUnitOf(scene, options.timeUnit);
  scene.memoryUnit = (first.isMeasured ? last : first).memoryUnit.printedIn(options.memoryUnit);
  if (llvm::Error error = windowOf(scene, options.window).moveInto(scene.window))
    return error;
  return scene;
}

std::string Scene::headingOf(const Panel &panel) const {
  const Track &track = panel.track;
  std::string heading = panel.role.empty() ? "" : panel.role + ": ";
  if (panels.size() > 1 && !hasMeasurement(*this))
    heading += titleOf(panel) + "; ";
  heading += text("makespan {0}, bubble {1:P1}", timeInWords(panel.figures.makespan(), timeUnit),
                  panel.figures.bubble());
  const bool hasLimit = track.memoryLimit != Costs::unlimited;
  if (!track.memory.empty() && (memoryUnit.isKnown() || hasLimit))
    heading += ", peak memory " + sizeInWords(track.peakMemory(), memoryUnit, 6);
  if (hasLimit)
    heading +=
        text(" ({0} {1})",
             fitsWithin(track.peakMemory(), track.memoryLimit) ? "limit" : "over the limit of",
             sizeInWords(track.memoryLimit, memoryUnit, 6));
  return track.remark.empty() ? heading : heading + "; " + printable(track.remark);
}

std::string Scene::spanInWords(Interval time) const {
  // Enough digits to tell the two ends apart.
  const double extra = std::log10(time.end / std::max(time.length(), instant));
  const int digits = 4 + static_cast<int>(std::clamp(extra, 0.0, 9.0));
  return text("{0} to {1}", timeInWords(time.start, timeUnit, digits),
              timeInWords(time.end, timeUnit, digits));
}

std::string Scene::noteOnWindow() const {
  return hasWindow() ? text("Only {0} is shown.", spanInWords(window)) : "";
}

std::vector<double> Scene::ticks(Interval time, double spacing) const {
  constexpr double rounding = 1e-6;
  const double step = tickStep(spacing / timeUnit.inCosts) * timeUnit.inCosts;
  std::vector<double> times;
  for (int64_t tick = std::llround(std::ceil(time.start / step - rounding));
       static_cast<double>(tick) <= time.end / step + rounding; ++tick)
    times.push_back(static_cast<double>(tick) * step);
  return times;
}

std::vector<Lane> Scene::sideLanes() const {
  std::set<Lane> lanes;
  forEachInstruction(*this, [&](const Instruction &instruction, Interval time) {
    if (!instruction.isTransfer() && instruction.lane() != Lane::Compute && time.length() > 0)
      lanes.insert(instruction.lane());
  });
  return {lanes.begin(), lanes.end()};
}

std::vector<Pass> Scene::passes() const {
  std::set<Pass> found;
  for (const Panel &panel : panels)
    for (const Pass pass : passesIn(panel.timeline().program))
      found.insert(pass);
  return {found.begin(), found.end()};
}

double Scene::shortCell() const {
  std::vector<double> lengths;
  forEachInstruction(*this, [&](const Instruction &instruction, Interval time) {
    // The two actions of an overlapped cell share it.
    if (isCell(instruction) && time.length() > instant)
      lengths.push_back(instruction.step.joinsNext ? time.length() / 2 : time.length());
  });
  if (lengths.empty())
    return duration;
  const auto median = lengths.begin() + std::ssize(lengths) / 2;
  std::ranges::nth_element(lengths, median);
  return std::max({std::ranges::min(lengths), *median / 4, duration * resolution});
}

int64_t Scene::actionsInWindow() const {
  int64_t actions = 0;
  forEachInstruction(*this, [&](const Instruction &instruction, Interval time) {
    if (instruction.op == Op::Compute && reachesInto(time, window))
      ++actions;
  });
  return actions;
}

llvm::Error checkDrawable(int64_t actions) {
  if (actions <= limits::actionsInPicture)
    return llvm::Error::success();
  return refuse(pastLimit(limits::actionsInPicture, "actions in one picture")
                    .note("leave out --full, give a --window, or write a page with -o FILE.html"));
}

} // namespace schedc

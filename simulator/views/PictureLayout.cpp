#include "simulator/views/PictureLayout.h"

#include "simulator/views/Canvas.h"
#include "simulator/views/Summary.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Narrower, and the legend would stick out.
constexpr double leastWidth = 560;
/// About the most that a PDF's page may have.
constexpr double widestEver = 14'000;
/// Of the rows together. At this height the names of `mostRows` can just be read.
constexpr double pageHeight = 840;
constexpr int mostRows = 128;
constexpr double foldWidth = 110;
constexpr double besideFold = 6;
constexpr double largeLabel = 9;
constexpr double smallLabel = 7;
/// Narrower boxes blur into stripes.
constexpr double leastBox = 2.5;

/// Sections in which at most `room` of time is drawn action by action, less what `timeOfFold` takes
/// for each fold. Nothing if filling and draining alone need more.
std::vector<Section> folded(const Scene &scene, double room, double timeOfFold) {
  const std::vector<Interval> stretches = fillAndDrain(scene);
  const auto count = static_cast<double>(stretches.size());
  double spare = room - (count - 1) * timeOfFold;
  for (const Interval stretch : stretches)
    spare -= stretch.length();
  if (spare <= 0)
    return {};
  return foldBetween(stretches, scene.window,
                     [&](double length) { return length + spare / count; });
}

} // namespace

PictureLayout::PictureLayout(const Scene &scene) : sideLanes(scene.sideLanes()) {
  if (!scene.isFull)
    fitRows(scene);
  fitTime(scene);
}

void PictureLayout::fitRows(const Scene &scene) {
  ranksInRow = schedc::ranksInRow(scene, mostRows);
  size_t rows = 0;
  for (const Panel &panel : scene.panels)
    rows += groupsOf(panel, ranksInRow).size();
  const double pitch = pageHeight / static_cast<double>(rows);
  if (rowHeight() + spacing <= pitch)
    return;
  hasPhases = false;
  spacing = pitch / 8;
  const double shrinking = std::min(1.0, (pitch - spacing) / rowHeight());
  cellHeight *= shrinking;
  sideLaneHeight *= shrinking;
}

void PictureLayout::fitTime(const Scene &scene) {
  int microbatches = 0;
  for (const Panel &panel : scene.panels)
    microbatches = std::max(microbatches, panel.shape().microbatches);
  const std::string last = std::to_string(microbatches - 1);
  // A short cell is roomy with its letter and its number, and tight with the number alone.
  const double roomy = Canvas::widthOf("W" + last, largeLabel) + 7;
  const double tight = Canvas::widthOf(last, smallLabel) + 2.5;
  const double cell = scene.shortCell();
  const double cells = scene.window.length() / cell;
  const double widest = scene.isFull ? widestEver : Canvas::pageWidth;
  const double room = widest / tight * cell;
  const bool isHighEnough = ranksInRow == 1 && cellHeight >= smallLabel + 1;
  const LabelledWindow labelled = {room, /*needsFull=*/!isHighEnough};

  std::vector<Section> chosen = {{scene.window}};
  if (isHighEnough && cells * tight <= widest) {
    const bool isLarge = cells * (tight + 4) <= widest && cellHeight >= 2 * largeLabel;
    labelSize = isLarge ? largeLabel : smallLabel;
  } else if (std::vector<Section> withFolds =
                 folded(scene, room, (foldWidth + 2 * besideFold) / tight * cell);
             isHighEnough && !scene.isFull && !withFolds.empty()) {
    chosen = std::move(withFolds);
    labelSize = smallLabel;
  } else if (scene.isFull || (ranksInRow == 1 && cells * leastBox <= widest)) {
    labelSize = isHighEnough ? smallLabel : 0;
    notes = {"Some actions are too small for labels.", howToSeeMore(scene, scene.window, labelled)};
  } else {
    chosen.front().isSummary = true;
  }
  if (notes.empty())
    notes = notesOnSummaries(scene, chosen, labelled);
  if (llvm::any_of(chosen, std::mem_fn(&Section::isSummary)))
    notes.front() += " Its bars are as high as the ranks are busy.";
  place(chosen, std::clamp(cells * roomy, leastWidth, widest));
}

void PictureLayout::place(llvm::ArrayRef<Section> chosen, double totalWidth) {
  const auto isFold = [&](const Section &section) {
    return section.isSummary && chosen.size() > 1;
  };
  double widthToScale = totalWidth;
  double timeToScale = 0;
  for (const Section &section : chosen) {
    if (isFold(section))
      widthToScale -= foldWidth + 2 * besideFold;
    else
      timeToScale += section.time.length();
  }
  double left = 0;
  for (const Section &section : chosen) {
    const double own =
        isFold(section) ? foldWidth : section.time.length() / timeToScale * widthToScale;
    sections.push_back({section, left, own});
    left += own + besideFold;
  }
  width = totalWidth;
}

} // namespace schedc

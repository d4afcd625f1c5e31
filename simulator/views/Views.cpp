#include "simulator/views/Views.h"

#include "simulator/views/ChromeTrace.h"
#include "simulator/views/DependencyGraph.h"
#include "simulator/views/Html.h"
#include "simulator/views/TimelinePicture.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

namespace schedc {
namespace {

/// Looks at the size first, to spare the simulation of what cannot be drawn.
Timeline drawableTimelineOf(const Source &source, const Costs &costs) {
  orAbandon(checkDrawable(*source.schedule()));
  return orAbandon(timelineOf(source, costs));
}

template <PictureFormat Format>
llvm::Error asPicture(const Source &source, const Costs &costs, llvm::raw_ostream &out) {
  return attempt([&] {
    const Timeline timeline = drawableTimelineOf(source, costs);
    orAbandon(drawTimeline(timeline, orAbandon(simulate(source, costs)), Format, out));
  });
}

template <PictureFormat Format>
llvm::Error asGraph(const Source &source, const Costs &costs, llvm::raw_ostream &out) {
  return attempt([&] {
    orAbandon(drawDependencies(source.schedule(), drawableTimelineOf(source, costs), Format, out));
  });
}

llvm::Error asPage(const Source &source, const Costs &costs, llvm::raw_ostream &out) {
  return attempt([&] { writeHtml({orAbandon(simulatedTrack(source, costs))}, out); });
}

llvm::Error asTrace(const Source &source, const Costs &costs, llvm::raw_ostream &out) {
  return attempt([&] { writeChromeTrace(orAbandon(timelineOf(source, costs)), out); });
}

struct Entry {
  /// The usual one, and perhaps another.
  std::array<llvm::StringRef, 2> extensions;
  View timeline;
  View dependencies = nullptr;
  std::optional<PictureFormat> format = {};

  bool isFor(llvm::StringRef path) const {
    const std::string extension = llvm::sys::path::extension(path).lower();
    return !extension.empty() && llvm::is_contained(extensions, extension);
  }
};

template <PictureFormat Format> constexpr Entry picture(std::array<llvm::StringRef, 2> extensions) {
  return {extensions, asPicture<Format>, asGraph<Format>, Format};
}

constexpr auto views = std::to_array<Entry>({
    picture<PictureFormat::Dot>({".dot", ".gv"}),
    picture<PictureFormat::Svg>({".svg"}),
    picture<PictureFormat::Png>({".png"}),
    {{".html", ".htm"}, asPage},
    {{".json"}, asTrace},
});

} // namespace

llvm::Expected<View> viewFor(llvm::StringRef path, Subject subject) {
  std::vector<llvm::StringRef> known;
  for (const Entry &entry : views) {
    const View view = subject == Subject::Timeline ? entry.timeline : entry.dependencies;
    if (view && entry.isFor(path))
      return view;
    if (view)
      known.push_back(entry.extensions.front());
  }
  return refuse(
      {Code::Usage, text("cannot draw into {0}: its name must end in {1} or {2}", quote(path),
                         llvm::join(known.begin(), known.end() - 1, ", "), known.back())});
}

std::optional<PictureFormat> pictureFormatOf(llvm::StringRef path) {
  const auto *entry = llvm::find_if(views, [&](const Entry &view) { return view.isFor(path); });
  return entry == views.end() ? std::nullopt : entry->format;
}

bool isPage(llvm::StringRef path) {
  return llvm::any_of(
      views, [&](const Entry &entry) { return entry.timeline == asPage && entry.isFor(path); });
}

} // namespace schedc

#include "simulator/views/Views.h"

#include "simulator/views/ChromeTrace.h"
#include "simulator/views/DependencyGraph.h"
#include "simulator/views/Html.h"
#include "simulator/views/TimelinePicture.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

namespace schedc {
namespace {

template <PictureFormat Format> llvm::Error asPicture(const Scene &scene, llvm::raw_ostream &out) {
  return drawTimeline(scene, Format, out);
}

template <PictureFormat Format> llvm::Error asGraph(const Scene &scene, llvm::raw_ostream &out) {
  return drawDependencies(scene, Format, out);
}

llvm::Error asTrace(const Scene &scene, llvm::raw_ostream &out) {
  writeChromeTrace(scene, out);
  return llvm::Error::success();
}

struct Entry {
  /// The usual one, and perhaps another.
  std::array<llvm::StringRef, 2> extensions;
  /// In the order of `Subject`. Null for one that this kind of file cannot hold.
  std::array<View, 3> bySubject;
  std::optional<PictureFormat> format = {};

  bool isFor(llvm::StringRef path) const {
    const std::string extension = llvm::sys::path::extension(path).lower();
    return !extension.empty() && llvm::is_contained(extensions, extension);
  }
};

template <PictureFormat Format> constexpr Entry picture(std::array<llvm::StringRef, 2> extensions) {
  return {extensions, {asPicture<Format>, asPicture<Format>, asGraph<Format>}, Format};
}

constexpr auto views = std::to_array<Entry>({
    picture<PictureFormat::Dot>({".dot", ".gv"}),
    picture<PictureFormat::Svg>({".svg"}),
    picture<PictureFormat::Png>({".png"}),
    picture<PictureFormat::Pdf>({".pdf"}),
    {{".html", ".htm"}, {writeHtml, writeHtml}},
    {{".json"}, {asTrace}},
});

} // namespace

llvm::Expected<View> viewFor(llvm::StringRef path, Subject subject) {
  std::vector<llvm::StringRef> known;
  for (const Entry &entry : views) {
    const View view = entry.bySubject[static_cast<size_t>(subject)];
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

} // namespace schedc

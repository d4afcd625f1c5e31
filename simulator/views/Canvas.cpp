#include "simulator/views/Canvas.h"

#include "simulator/views/Style.h"

#include "llvm/ADT/ScopeExit.h"

#include <cstdio>
#include <graphviz/gvc.h>

namespace schedc {
namespace {

constexpr double pointsPerInch = 72;

// Older Graphviz takes `char *` for text that it only reads.
void set(void *object, std::string key, std::string value) {
  std::string unset;
  agsafeset(object, key.data(), value.data(), unset.data());
}

void setAll(void *object, const Canvas::Attributes &attributes) {
  for (const auto &[key, value] : attributes)
    set(object, key, value);
}

void setDefaults(Agraph_t *graph, int kind, const Canvas::Attributes &attributes) {
  for (auto [key, value] : attributes)
    agattr(graph, kind, std::string(key).data(), value.data());
}

std::string positionOf(Point point) { return text("{0:F3},{1:F3}", point.x, -point.y); }

/// A page gets about 2000 pixels, and a larger picture as many as keep it legible, up to a size
/// that viewers still open.
double pixelsPerPoint(double longestSide) {
  return std::min(std::clamp(1800 / longestSide, 1.25, 2.0), 16'000 / longestSide);
}

} // namespace

Canvas::Canvas(llvm::StringRef name)
    : context(gvContext()), graph(agopen(name.str().data(), Agdirected, nullptr)) {
  // With "nop2", `dot` itself keeps our positions and lays out nothing.
  setDefaults(graph, AGRAPH,
              {{"layout", "nop2"},
               {"splines", "line"},
               {"outputorder", "edgesfirst"},
               {"pad", "0.15"},
               {"bgcolor", "white"}});
  setDefaults(graph, AGNODE,
              {{"shape", "box"},
               {"fixedsize", "shape"},
               {"margin", "0"},
               {"label", "\\N"},
               {"style", "filled"},
               {"fillcolor", "none"},
               {"color", "none"},
               {"penwidth", "0"},
               {"fontname", "Helvetica"},
               {"fontsize", "9"},
               {"fontcolor", "#222222"}});
  setDefaults(graph, AGEDGE, {{"arrowsize", "0.5"}, {"penwidth", "0.8"}});
}

Canvas::~Canvas() {
  agclose(graph);
  gvFreeContext(context);
}

std::string Canvas::escape(llvm::StringRef userText) {
  std::string result;
  for (const char character : printable(userText))
    result += character == '\\' ? "\\\\" : character == '&' ? "&amp;" : std::string(1, character);
  return result;
}

double Canvas::widthOf(llvm::StringRef words, double fontSize) {
  return 0.58 * fontSize * static_cast<double>(columnsOf(words));
}

Canvas::Node Canvas::addBox(std::string name, Box box, const Attributes &attributes) {
  if (name.empty() || agnode(graph, name.data(), /*createflag=*/0))
    name += text("_{0}", unnamed++);
  Node node = agnode(graph, name.data(), /*createflag=*/1);
  setAll(node, {{"label", ""},
                {"pos", positionOf(box.centre())},
                {"width", text("{0:F5}", box.width / pointsPerInch)},
                {"height", text("{0:F5}", box.height / pointsPerInch)}});
  setAll(node, attributes);
  extent = {std::max(extent.x, box.left + box.width), std::max(extent.y, box.top + box.height)};
  return node;
}

void Canvas::addFill(Box box, const std::string &colour) {
  addBox("", box, {{"fillcolor", colour}});
}

void Canvas::addText(Point anchor, Align align, llvm::StringRef words, double fontSize,
                     const Attributes &attributes) {
  // The line is justified within a box of our own, so that the estimate of its width cannot show.
  const double width = widthOf(words, fontSize) + fontSize;
  const double left = anchor.x - (align == Align::Left    ? 0
                                  : align == Align::Right ? width
                                                          : width / 2);
  const char *ending = align == Align::Left ? "\\l" : align == Align::Right ? "\\r" : "";
  setAll(
      addBox("", {left, anchor.y - fontSize, width, 2 * fontSize}, attributes),
      {{"label", escape(words) + ending}, {"fontsize", number(fontSize)}, {"fixedsize", "false"}});
}

double Canvas::addLines(double top, llvm::StringRef words, double width, double fontSize,
                        const Attributes &attributes) {
  const double lineHeight = 1.4 * fontSize;
  for (const std::string &line :
       wrapped(printable(words), static_cast<int>(width / widthOf("x", fontSize)))) {
    addText({0, top + lineHeight / 2}, Align::Left, line, fontSize, attributes);
    top += lineHeight;
  }
  return top;
}

double Canvas::addTitle(llvm::StringRef words, double width) {
  return addLines(0, words, width, 13, {});
}

double Canvas::addParagraph(double top, llvm::StringRef words, double width) {
  return addLines(top, words, width, 10, {{"fontcolor", quietColour}});
}

void Canvas::addArrow(Node from, Node to, const Attributes &attributes) {
  setAll(agedge(graph, from, to, nullptr, /*createflag=*/1), attributes);
}

void Canvas::addArc(Node from, Node to, Point start, Point end, double rise,
                    Attributes attributes) {
  constexpr double headLength = 5;
  const Point neck{end.x, end.y - headLength};
  attributes.emplace_back("pos", text("e,{0} {1} {2} {3} {4}", positionOf(end), positionOf(start),
                                      positionOf({start.x, start.y - rise}),
                                      positionOf({end.x, end.y - rise}), positionOf(neck)));
  addArrow(from, to, attributes);
}

llvm::Error Canvas::write(PictureFormat format, llvm::raw_ostream &out) {
  char *bytes = nullptr;
  size_t size = 0;
  FILE *memory = open_memstream(&bytes, &size);
  const auto release = llvm::make_scope_exit([&] { free(bytes); });

  bool succeeded = true;
  if (format == PictureFormat::Dot) {
    succeeded = agwrite(graph, memory) == 0;
  } else {
    // In the order of `PictureFormat`.
    static constexpr std::array renderers = {"dot", "svg", "png", "pdf"};
    if (format == PictureFormat::Png)
      set(graph, "dpi", number(pixelsPerPoint(std::max(extent.x, extent.y)) * pointsPerInch, 4));
    succeeded = gvLayout(context, graph, "nop2") == 0;
    if (succeeded) {
      succeeded = gvRender(context, graph, renderers[static_cast<size_t>(format)], memory) == 0;
      gvFreeLayout(context, graph);
    }
  }
  if (fclose(memory) != 0 || !succeeded)
    return refuse(
        {Code::Usage, "Graphviz could not render the picture; are its plug-ins installed?"});
  out.write(bytes, size);
  return llvm::Error::success();
}

} // namespace schedc

#include "planner/Split.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>

namespace schedc::planner {

bool Split::cutsLayers() const {
  return llvm::any_of(halves, [](int count) { return count % 2 != 0; });
}

std::string Split::str() const {
  std::vector<std::string> items;
  for (const Run &run : runsOf(halves))
    items.push_back((run.stages == 1 ? "" : text("{0}*", run.stages)) + number(run.halves / 2.0));
  return llvm::join(items, ",");
}

std::vector<Run> runsOf(llvm::ArrayRef<int> halves) {
  constexpr size_t shortestRun = 4;
  std::vector<Run> runs;
  for (; !halves.empty(); halves = halves.drop_front(runs.back().stages)) {
    const size_t equal =
        halves.take_while([&](int count) { return count == halves.front(); }).size();
    runs.push_back({halves.front(), equal < shortestRun ? 1 : static_cast<int>(equal)});
  }
  return runs;
}

llvm::Error checkStageCount(int layers, int stages) {
  if (stages <= mostStages(layers))
    return llvm::Error::success();
  return refuse({Code::Usage, text("{0}, an embedding and a head cannot fill {1}",
                                   counted(layers, "layer"), counted(stages, "stage"))});
}

Split evenSplit(int layers, int stages) {
  const int most = (layers + stages - 1) / stages;
  Split split{std::vector<int>(stages, 2 * most)};
  for (int shorter = 0; shorter < most * stages - layers; ++shorter)
    split.halves[(stages - 1 + shorter) % stages] -= 2;
  return split;
}

llvm::Expected<Split> parseSplit(llvm::StringRef list) {
  Split split;
  for (const llvm::StringRef item : llvm::split(list, ',')) {
    const auto [left, right] = item.split('*');
    const bool repeats = item.contains('*');
    llvm::StringRef layers = (repeats ? right : left).trim();
    const bool hasHalf = layers.consume_back(".5");
    uint16_t run = 1;
    uint16_t whole = 0;
    if ((repeats && left.trim().getAsInteger(10, run)) || layers.getAsInteger(10, whole) ||
        run == 0 || split.stages() > UINT16_MAX)
      return refuse(Diagnostic{Code::Usage, quote(item) + " is not a number of layers"}.note(
          "a split lists each stage's layers, such as 19.5,20.5,2*20"));
    split.halves.insert(split.halves.end(), run, 2 * whole + (hasHalf ? 1 : 0));
  }
  return split;
}

llvm::Error checkCovers(const Split &split, int layers, int stages) {
  if (split.stages() != stages)
    return refuse({Code::Usage, text("the split has {0}, but the schedule has {1}",
                                     counted(split.stages(), "stage"), stages)});
  const double covered = std::accumulate(split.halves.begin(), split.halves.end(), 0.0) / 2;
  if (covered != layers)
    return refuse({Code::Usage, text("the split covers {0} layers, but the model has {1}",
                                     number(covered), layers)});
  return llvm::Error::success();
}

} // namespace schedc::planner

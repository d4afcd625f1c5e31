#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "dsl/Load.h"
#include "tests/fuzz/Exercise.h"

namespace schedc::test {

void fuzz(const SourcePtr &file) {
  static Warnings warnings;
  static const std::array sources = {llvm::cantFail(loadSource("dualpipe-v", {2, 4}, warnings)),
                                     llvm::cantFail(loadSource("pipe-offload", {2, 4}, warnings)),
                                     llvm::cantFail(loadSource("dualpipe", {2, 4}, warnings))};
  const Source &source = sources[file->text.size() % sources.size()];
  const int stages = source.shape().stages();

  llvm::Expected<Costs> costs = readCosts(file, stages, ListLength::Any);
  if (!isAccepted(costs))
    return;
  std::string json;
  llvm::raw_string_ostream out(json);
  writeCosts(*costs, out);
  llvm::Expected<Costs> again =
      readCosts(llvm::cantFail(decodeText("again.json", json)), stages, ListLength::Any);
  // A `backward` that is the sum of two huge parts may lie past the limit once it is written out.
  insist(!isAccepted(again) || *again == *costs, "costs read back");
  if (costs->fits(source.shape().microbatches))
    exercise(source, costs->recut(stages));
}

} // namespace schedc::test

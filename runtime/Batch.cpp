#include "schedc/Batch.h"

#include "runtime/Errors.h"

namespace schedc {
namespace {

std::vector<Batch> splitAlong(int dimension, const Batch &batch, int count) {
  if (count < 1)
    throwUsage("cannot split a batch into {0} parts", count);
  std::vector<Batch> parts(count);
  for (const auto list : {&Batch::inputs, &Batch::targets, &Batch::extras}) {
    for (const at::Tensor &whole : batch.*list) {
      const bool isCut = whole.defined() && whole.dim() > dimension;
      if (isCut && whole.size(dimension) < count)
        throwUsage("cannot split a {0} of {1} into {2} parts",
                   dimension == 0 ? "batch" : "sequence",
                   counted(whole.size(dimension), dimension == 0 ? "row" : "position"), count);
      const Tensors pieces = isCut ? whole.tensor_split(count, dimension) : Tensors(count, whole);
      // Views would share one count of writes, so a stage that changed one part in place would seem
      // to have changed those that autograd has saved.
      const bool hasNoHistory = isCut && !whole.requires_grad();
      for (int part = 0; part < count; ++part)
        (parts[part].*list).push_back(hasNoHistory ? pieces[part].variable_data() : pieces[part]);
    }
  }
  return parts;
}

} // namespace

std::vector<Batch> split(const Batch &batch, int count) { return splitAlong(0, batch, count); }

std::vector<Batch> splitIntoSlices(const Batch &batch, int count, int slices) {
  if (slices < 1 || count % slices != 0)
    throwUsage("{0} pieces do not make whole sequences of {1}", count, counted(slices, "slice"));
  std::vector<Batch> pieces;
  for (const Batch &rows : split(batch, count / slices))
    std::ranges::move(splitAlong(1, rows, slices), std::back_inserter(pieces));
  return pieces;
}

} // namespace schedc

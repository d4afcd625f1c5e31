#include "schedc/Batch.h"

#include "runtime/Errors.h"

namespace schedc {

std::vector<Batch> split(const Batch &batch, int count) {
  if (count < 1)
    throwUsage("cannot split a batch into {0} parts", count);
  std::vector<Batch> parts(count);
  for (const auto list : {&Batch::inputs, &Batch::targets, &Batch::extras}) {
    for (const at::Tensor &whole : batch.*list) {
      const bool hasRows = whole.defined() && whole.dim() > 0;
      if (hasRows && whole.size(0) < count)
        throwUsage("cannot split a batch of {0} into {1} parts", counted(whole.size(0), "row"),
                   count);
      const Tensors pieces = hasRows ? whole.tensor_split(count) : Tensors(count, whole);
      // Views would share one count of writes, so a stage that changed one part in place would seem
      // to have changed those that autograd has saved.
      const bool hasNoHistory = hasRows && !whole.requires_grad();
      for (int part = 0; part < count; ++part)
        (parts[part].*list).push_back(hasNoHistory ? pieces[part].variable_data() : pieces[part]);
    }
  }
  return parts;
}

} // namespace schedc

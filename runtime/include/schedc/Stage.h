#pragma once

#include "schedc/Batch.h"

#include <functional>
#include <map>
#include <set>
#include <string>

namespace schedc {

/// Gives one microbatch's loss, as a tensor of one element.
using Loss = std::function<at::Tensor(const Tensors &outputs, const Tensors &targets)>;

/// What one piece of a sequence leaves for the next, such as keys and values, under names of the
/// stage's own choosing.
using Carried = std::map<std::string, at::Tensor>;

/// The part of a stage's inputs that came along one edge.
struct InputEdge {
  int stage;
  size_t tensors;
  /// What that stage had to say about them: see `Pipeline::setOutputNote`.
  std::string note;
};

/// A consecutive piece of the model.
struct Stage {
  /// From the previous stage's outputs to the next one's inputs. They may be of any number and
  /// type, need a gradient or not, and be undefined. In a graph, the inputs are the outputs of all
  /// stages with an edge to this one, in the order of those stages, and the outputs go whole along
  /// every edge out.
  std::function<Tensors(const Tensors &)> forward;
  /// List them all, and in the same order in every copy of the stage: replicas, copies, clipping,
  /// `Pipeline::parameters` and some checks of the gradients need them.
  Tensors parameters = {};
  /// Parameters of which stages on other ranks hold copies under the same name. The copies start
  /// out equal, and each gets the sum of all their gradients. It is an error if no other
  /// stage has the name, or if the copies come to differ.
  std::map<std::string, at::Tensor> tied = {};
  /// Turn this off if the stage needs its whole backward in one run of autograd: its I then does
  /// W's work too.
  bool splitsBackward = true;
  /// The names in `tied` that join two layers of this stage, and so need no other stage.
  /// `joinLayers` fills it in.
  std::set<std::string> tiedWithin = {};
  /// For a stage with no edge out: its own loss, in place of the pipeline's.
  Loss loss = {};
  /// What the forward changes, such as running statistics. An R sees them as its F did, and leaves
  /// them as it finds them.
  Tensors buffers = {};
  /// The forward of one piece of a sequence, for a schedule with slices. `carried` is empty for the
  /// first piece, and then holds what the piece before has left in it. Gradients flow back through
  /// it. If no stage has this function, the pieces are ordinary microbatches of whole rows.
  std::function<Tensors(const Tensors &inputs, Carried &carried)> forwardSlice = {};
  /// The forward in an overlapped cell. It calls `backward`, which is the cell's other half, where
  /// that hides the most. It may do so from another thread, if it waits for that thread.
  std::function<Tensors(const Tensors &inputs, const std::function<void()> &backward)> overlapped =
      {};
};

/// Joins `layers` into `stages` stages that cover each layer once; the first ones take what is left
/// over. With fewer layers than stages, the last stages pass their inputs on. The stages have
/// `forwardSlice` if all layers have, and each layer then carries under names of its own. A stage
/// has the `loss` and `overlapped` of its last layer.
std::vector<Stage> joinLayers(const std::vector<Stage> &layers, int stages);

/// The same, with the number of layers for each stage given. Throws unless they add up.
std::vector<Stage> joinLayers(const std::vector<Stage> &layers, const std::vector<int> &counts);

} // namespace schedc

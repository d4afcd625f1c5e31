#pragma once

#include "schedc/Batch.h"

#include <functional>
#include <map>
#include <set>
#include <string>

namespace schedc {

/// A consecutive piece of the model.
struct Stage {
  /// From the previous stage's outputs to the next one's inputs. They may be of any number and
  /// type, need a gradient or not, and be undefined.
  std::function<Tensors(const Tensors &)> forward;
  /// List them all: replicas, clipping, `Pipeline::parameters` and some checks of the gradients
  /// need them.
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
};

/// Joins `layers` into `stages` stages that cover each layer once; the first ones take what is left
/// over. With fewer layers than stages, the last stages pass their inputs on.
std::vector<Stage> joinLayers(const std::vector<Stage> &layers, int stages);

/// The same, with the number of layers for each stage given. Throws unless they add up.
std::vector<Stage> joinLayers(const std::vector<Stage> &layers, const std::vector<int> &counts);

} // namespace schedc

// Parameters of which several pipeline ranks hold a copy.
#pragma once

#include "runtime/mesh/MeshImpl.h"
#include "schedc/Stage.h"

namespace schedc {

class Ties {
public:
  /// Finds out who else holds each of the stages' tied weights, and takes on the lowest holder's
  /// values. Refuses a tie that joins nothing.
  Ties(Mesh::Impl &mesh, const std::map<int, Stage> &stages);

  bool contains(const at::Tensor &parameter) const;
  /// Whether a lower rank holds it too, and so answers for it in sums over the model.
  bool isCopy(const at::Tensor &parameter) const;

  /// Drops what earlier steps added to the copies, which the lowest holder brings to the sum.
  void beginStep() const;
  /// Gives every holder the same sum, to the last bit, or none if none has a gradient. Throws if
  /// the copies have come apart. On a device their values are compared without a wait, so that
  /// may be left to a later step.
  void sumGradients() const;

private:
  struct Tie {
    at::Tensor parameter;
    /// The first of this rank's stages that has it.
    int stage;
    /// Another stage of this rank has it too, or another layer of that stage.
    bool isJoinedHere;
    /// In rising order.
    std::vector<int> holders = {};
  };

  void findHolders();
  /// Compares the copies, and returns whether any has a gradient.
  bool compareCopies(const std::string &name, const Tie &tie) const;
  /// Every holder's `own`, in the order of the holders.
  Tensors exchange(const Tie &tie, const at::Tensor &own) const;

  Mesh::Impl &mesh;
  /// Ordered by name, which gives all ranks one order in which to exchange.
  std::map<std::string, Tie> ties;
};

} // namespace schedc

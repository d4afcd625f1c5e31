// Parameters of which several pipeline ranks hold a copy: tied weights, and all those of a stage
// that has copies.
#pragma once

#include "runtime/mesh/MeshImpl.h"
#include "schedc/Stage.h"

#include "llvm/ADT/DenseMap.h"

namespace schedc {

class Ties {
public:
  /// For each of this rank's stages that has copies, the ranks of all of them, in rising order.
  using RanksOfCopies = std::map<int, std::vector<int>>;

  /// Finds out who else holds each of the stages' tied weights, and takes on the lowest holder's
  /// values. Refuses a tie that joins nothing.
  Ties(Mesh::Impl &mesh, const std::map<int, Stage> &stages, const RanksOfCopies &copies);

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
    /// Another stage is known to have it too, or another layer of that stage.
    bool isJoined;
    /// In rising order.
    std::vector<int> holders = {};
    /// The trainer gave it a name. If not, it is called by its place in a stage that has copies.
    bool isNamed = true;

    std::string describe(const std::string &name) const;
  };

  using Entry = std::pair<const std::string, Tie>;

  void addNamed(const std::map<int, Stage> &stages);
  void findHolders();
  void checkEveryCopyHolds(int number, const Stage &stage, const std::vector<int> &ranks) const;
  /// Compares the copies of weights with the same holders. Returns for each whether any of its
  /// copies has a gradient.
  std::vector<bool> compareCopies(const std::vector<const Entry *> &entries) const;
  void sumGradient(const Tie &tie) const;
  /// Every holder's `own`, in the order of the holders.
  Tensors exchange(const std::vector<int> &holders, const at::Tensor &own) const;

  Mesh::Impl &mesh;
  /// Ordered by name, which gives all ranks one order in which to exchange.
  std::map<std::string, Tie> ties;
  llvm::DenseMap<const c10::TensorImpl *, const Entry *> entryOf;
};

} // namespace schedc

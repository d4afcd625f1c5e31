// Finds which nodes of an autograd graph I has to run.
#pragma once

#include "runtime/execute/Frontend.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/IntEqClasses.h"

namespace schedc {

/// A custom function's backward is the user's own code, in Python or in C++.
bool isCustomFunction(const Node &node);

/// A node is *urgent* if it leads to an input. The others lead to weights alone, and fall into
/// *branches* that share no node.
///
/// A custom function may write over an activation once autograd has passed all its other readers.
/// So in a graph that has one, a node that may have saved an activation is urgent too.
class Survey {
public:
  /// `inputs` are urgent, and so is a reentrant checkpoint, whose graph may lead anywhere. For the
  /// graph within one, `outer` is the survey around it; its roots are then urgent too, since the
  /// checkpoint runs them.
  Survey(const autograd::edge_list &roots, const autograd::edge_list &inputs, Frontend &frontend,
         std::shared_ptr<const Survey> outer = nullptr);

  bool isUrgent(const Edge &edge) const;
  /// False for a fork that is urgent only for what it has saved.
  bool leadsToInput(const Node &fork) const;
  /// For a valid edge that is not urgent.
  unsigned branchOf(const Edge &edge) const {
    return branches.findLeader(entries.lookup(edge.function.get()).number);
  }

  /// These two hold on to their nodes, so take them.
  std::vector<Fork> forks;
  std::vector<NodePointer> checkpoints;
  /// An urgent custom function that is no checkpoint, if there is one.
  const Node *customFunction = nullptr;
  /// Some branch may read a tensor that the forward saved.
  bool branchesReadSaved = false;

private:
  struct Entry {
    unsigned number = 0;
    bool isUrgent = false;
  };

  explicit Survey(std::shared_ptr<const Survey> outer)
      : outer(std::move(outer)), guardsActivations(true) {}
  void search(const autograd::edge_list &roots, const autograd::edge_list &inputs,
              Frontend &frontend);
  void finish(const NodePointer &node, bool isUrgentItself, Frontend &frontend);

  std::shared_ptr<const Survey> outer;
  bool guardsActivations = false;
  bool hasCustomFunction = false;
  bool branchesReadActivations = false;
  llvm::DenseMap<const Node *, Entry> entries;
  llvm::IntEqClasses branches;
};

} // namespace schedc

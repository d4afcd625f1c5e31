// All ranks that must run one program: those of a pipeline, and of the pipelines coupled to it.
#pragma once

#include "runtime/mesh/MeshImpl.h"

namespace schedc {

/// Notices pass between each rank and its pipeline's first, and from there along one group after
/// another. The rank that is first in all of them is the leader. Use it within `Mesh::Impl::guard`.
class Coupling {
public:
  /// `coupled` are as in StepTuning.
  Coupling(Mesh::Impl &mesh, llvm::ArrayRef<c10d::ProcessGroup *> coupled);

  bool isLeader() const { return groups.back()->self == 0; }
  /// The coupled groups that this rank has joined.
  llvm::ArrayRef<Group *> beyondMesh() const {
    return llvm::ArrayRef(groups).drop_front(std::min<size_t>(2, groups.size()));
  }

  /// The leader gets the notices of all ranks, or of each pipeline's first, end to end.
  std::string gatherFromRanks(std::string notice, const char *what);
  std::string gatherFromPipelines(std::string notice, const char *what);
  /// All get the leader's.
  std::string broadcast(std::string notice, const char *what);

private:
  std::string gather(llvm::ArrayRef<Group *> through, std::string notice, const char *what);

  Mesh::Impl &mesh;
  /// The pipeline, the replicas and the coupled groups, up to the first in which this rank is not
  /// member 0.
  std::vector<Group *> groups;
};

} // namespace schedc

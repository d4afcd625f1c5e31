#include "runtime/tuning/Coupling.h"

#include "llvm/ADT/STLExtras.h"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace schedc {

Coupling::Coupling(Mesh::Impl &mesh, llvm::ArrayRef<c10d::ProcessGroup *> coupled)
    : mesh(mesh), groups({&mesh.pipeline}) {
  if (llvm::is_contained(coupled, nullptr))
    throwUsage("a coupled group is null");
  if (isLeader())
    groups.push_back(&mesh.replicas);
  for (c10d::ProcessGroup *borrowed : coupled) {
    const auto group = ProcessGroupPointer::reclaim_copy(borrowed);
    if (isLeader() && group->getSize() > 1)
      groups.push_back(
          &mesh.addReplicas(membershipOf(group, group, mesh.device, mesh.alarm.timeout)));
  }
}

std::string Coupling::gatherFromRanks(std::string notice, const char *what) {
  return gather(groups, std::move(notice), what);
}

std::string Coupling::gatherFromPipelines(std::string notice, const char *what) {
  return gather(llvm::ArrayRef(groups).drop_front(), std::move(notice), what);
}

std::string Coupling::gather(llvm::ArrayRef<Group *> through, std::string notice,
                             const char *what) {
  for (const Group *group : through) {
    if (group->self != 0)
      group->mailbox->send(0, Mailbox::Topic::Setup, notice);
    for (int member = 1; member < group->size && group->self == 0; ++member)
      notice += mesh.receiveNotice(Activity::with(*group, member, what), Mailbox::Topic::Setup);
  }
  return notice;
}

std::string Coupling::broadcast(std::string notice, const char *what) {
  for (const Group *group : llvm::reverse(groups)) {
    if (group->self != 0)
      notice = mesh.receiveNotice(Activity::with(*group, 0, what), Mailbox::Topic::Tuning);
    else if (group->size > 1)
      group->mailbox->broadcast(Mailbox::Topic::Tuning, notice);
  }
  return notice;
}

} // namespace schedc

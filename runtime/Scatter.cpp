#include "schedc/Scatter.h"

#include "runtime/CompiledScheduleImpl.h"
#include "runtime/control/Notices.h"
#include "runtime/mesh/MeshImpl.h"
#include "runtime/transport/PayloadSpec.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

namespace schedc {
namespace {

using TensorLists = std::vector<Tensors>;

/// Carries lists of tensors between two members of a group, which both call it.
class ListSender {
public:
  ListSender(const Mesh &place, int root, const char *what) : mesh(place.impl()), what(what) {
    if (root < 0 || root >= place.ranks())
      throwUsage("the root must be one of the {0}, not {1}",
                 counted(place.ranks(), "pipeline rank"), root);
  }

  /// `lists` is read on member `from`, and replaced on member `to`.
  void carry(Group &group, int from, int to, TensorLists &lists) {
    if (from != to && group.self == from)
      send(group, to, lists);
    else if (from != to && group.self == to)
      lists = receive(group, from);
  }

  Mesh::Impl &mesh;

private:
  at::Tensor bufferFor(const PayloadSpec &spec) const {
    return at::empty({spec.bytes()}, at::TensorOptions(mesh.device).dtype(at::kByte));
  }

  void send(Group &group, int peer, const TensorLists &lists) {
    std::vector<size_t> lengths;
    Tensors tensors;
    for (const Tensors &list : lists) {
      lengths.push_back(list.size());
      for (const at::Tensor &tensor : list)
        tensors.push_back(tensor.defined() ? tensor.detach().to(mesh.device) : tensor);
    }
    const PayloadSpec spec(tensors);
    group.mailbox->send(peer, Mailbox::Topic::Setup, noticeOf(lengths));
    group.mailbox->send(peer, Mailbox::Topic::Setup, spec.encode());
    mesh.connect(group, {peer});
    const at::Tensor buffer = bufferFor(spec);
    spec.pack(tensors, buffer);
    mesh.communicateInTurn(group, Activity::with(group, peer, what),
                           [&group, peer, buffer] { group.transport->send(buffer, peer); });
  }

  TensorLists receive(Group &group, int peer) {
    const Activity activity = Activity::with(group, peer, what);
    const std::vector<size_t> lengths =
        valuesIn<size_t>(mesh.receiveNotice(activity, Mailbox::Topic::Setup));
    const PayloadSpec spec =
        PayloadSpec::decode(mesh.receiveNotice(activity, Mailbox::Topic::Setup));
    mesh.connect(group, {peer});
    const at::Tensor buffer = bufferFor(spec);
    mesh.communicateInTurn(group, activity,
                           [&group, peer, buffer] { group.transport->receive(buffer, peer); });

    const Tensors tensors = spec.unpack(buffer);
    TensorLists lists;
    auto next = tensors.begin();
    for (const size_t length : lengths) {
      lists.emplace_back(next, next + length);
      next += length;
    }
    return lists;
  }

  const char *what;
};

/// Joins the lists of pipeline ranks `senders` of all replicas on the root, replica after
/// replica.
std::vector<TensorLists> gatherLists(const Mesh &place, const TensorLists &own,
                                     const std::vector<int> &senders, int root) {
  ListSender sender(place, root, "gathering results");
  Mesh::Impl &mesh = sender.mesh;
  std::vector<TensorLists> all(senders.size() * place.replicas(), own);
  mesh.guard([&] {
    for (size_t index = 0; index < senders.size(); ++index) {
      TensorLists lists = own;
      sender.carry(mesh.pipeline, senders[index], root, lists);
      for (int replica = 0; replica < place.replicas() && place.rank() == root; ++replica)
        sender.carry(mesh.replicas, replica, 0, all[replica * senders.size() + index] = lists);
    }
    mesh.drain(); // Results are gathered to be read, so this is where a failure should show.
  });
  return place.rank() == root && place.replica() == 0 ? all : std::vector<TensorLists>();
}

/// Joins one replica's results, which are in parts where several ranks have a loss.
StepResult joinResults(llvm::ArrayRef<TensorLists> parts) {
  const auto add = [](at::Tensor &sum, const at::Tensor &term) {
    if (term.defined())
      sum = sum.defined() ? sum.add(term.reshape_as(sum)) : term;
  };
  StepResult whole;
  for (const TensorLists &part : parts) {
    add(whole.loss, part[0].front());
    whole.losses.resize(std::max(whole.losses.size(), part[1].size()));
    for (auto &&[sum, term] : llvm::zip(whole.losses, part[1]))
      add(sum, term);
    whole.outputs.resize(std::max(whole.outputs.size(), part.size() - 2));
    for (auto &&[all, outputs] : llvm::zip(whole.outputs, llvm::drop_begin(part, 2)))
      llvm::append_range(all, outputs);
  }
  return whole;
}

} // namespace

Batch scatterBatch(const Mesh &mesh, const CompiledSchedule &schedule, const Batch &batch,
                   int root) {
  ListSender sender(mesh, root, "scattering a batch");
  TensorLists mine(3);
  sender.mesh.guard([&] {
    TensorLists share(3);
    for (const at::Tensor &input :
         mesh.rank() == root && mesh.replica() == 0 ? batch.inputs : Tensors())
      if (input.defined() && input.dim() > 0 && input.size(0) % mesh.replicas() != 0)
        throwUsage("{0} replicas count equally in a mean, so they cannot share {1}",
                   mesh.replicas(), counted(input.size(0), "row"));
    if (mesh.rank() == root) {
      const std::vector<Batch> shares =
          split(mesh.replica() == 0 ? batch : Batch(), mesh.replicas());
      for (int replica = 0; replica < mesh.replicas(); ++replica) {
        TensorLists lists = {shares[replica].inputs, shares[replica].targets,
                             shares[replica].extras};
        sender.carry(sender.mesh.replicas, 0, replica, lists);
        if (replica == mesh.replica())
          share = std::move(lists);
      }
    }
    const Shape &shape = schedule.impl().source.shape();
    const std::vector<int> withData = shape.ranksWithData();
    const std::vector<int> withLoss = shape.ranksWithLoss();
    for (int rank = 0; rank < mesh.ranks(); ++rank) {
      TensorLists lists = {llvm::is_contained(withData, rank) ? share[0] : Tensors(),
                           llvm::is_contained(withLoss, rank) ? share[1] : Tensors(), share[2]};
      sender.carry(sender.mesh.pipeline, root, rank, lists);
      if (rank == mesh.rank())
        mine = std::move(lists);
    }
  });
  for (Tensors &list : mine)
    for (at::Tensor &tensor : list)
      tensor = tensor.defined() ? tensor.to(mesh.device()) : tensor;
  return {mine[0], mine[1], mine[2]};
}

StepResult gatherResults(const Mesh &mesh, const CompiledSchedule &schedule,
                         const StepResult &result, int root) {
  TensorLists own = {{result.loss}, result.losses};
  llvm::append_range(own, result.outputs);
  StepResult all;
  Tensors totals;
  const std::vector<int> withLoss = schedule.impl().source.shape().ranksWithLoss();
  const std::vector<TensorLists> parts = gatherLists(mesh, own, withLoss, root);
  for (size_t first = 0; first < parts.size(); first += withLoss.size()) {
    const StepResult replica = joinResults(llvm::ArrayRef(parts).slice(first, withLoss.size()));
    if (replica.loss.defined())
      totals.push_back(replica.loss);
    llvm::append_range(all.losses, replica.losses);
    llvm::append_range(all.outputs, replica.outputs);
  }
  if (!totals.empty())
    all.loss = at::stack(totals).mean();
  return all;
}

std::vector<Tensors> gatherTensors(const Mesh &mesh, const Tensors &tensors, int root) {
  std::vector<int> everybody(mesh.ranks());
  std::iota(everybody.begin(), everybody.end(), 0);
  std::vector<Tensors> all;
  for (const TensorLists &lists : gatherLists(mesh, {tensors}, everybody, root))
    all.push_back(lists.front());
  return all;
}

} // namespace schedc

#include "schedc/Scatter.h"

#include "runtime/control/Notes.h"
#include "runtime/mesh/MeshImpl.h"
#include "runtime/transport/Layout.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

namespace schedc {
namespace {

using Parcel = std::vector<Tensors>;

/// Carries lists of tensors between two members of a group, which both call it.
class Courier {
public:
  Courier(const Mesh &place, int root, const char *what) : mesh(place.impl()), what(what) {
    if (root < 0 || root >= place.ranks())
      throwUsage("the root must be one of the {0}, not {1}",
                 counted(place.ranks(), "pipeline rank"), root);
  }

  /// `parcel` is read on member `from`, and replaced on member `to`.
  void carry(Group &group, int from, int to, Parcel &parcel) {
    if (from != to && group.self == from)
      send(group, to, parcel);
    else if (from != to && group.self == to)
      parcel = receive(group, from);
  }

  Mesh::Impl &mesh;

private:
  at::Tensor bufferFor(const Layout &layout) const {
    return at::empty({layout.bytes()}, at::TensorOptions(mesh.device).dtype(at::kByte));
  }

  void send(Group &group, int peer, const Parcel &parcel) {
    std::vector<size_t> lengths;
    Tensors tensors;
    for (const Tensors &list : parcel) {
      lengths.push_back(list.size());
      for (const at::Tensor &tensor : list)
        tensors.push_back(tensor.defined() ? tensor.detach().to(mesh.device) : tensor);
    }
    const Layout layout(tensors);
    group.mailbox->send(peer, Mailbox::Topic::Setup, noteOf(lengths));
    group.mailbox->send(peer, Mailbox::Topic::Setup, layout.encode());
    mesh.connect(group, {peer});
    const at::Tensor buffer = bufferFor(layout);
    layout.pack(tensors, buffer);
    mesh.communicateInTurn(group, Activity::with(group, peer, what),
                           [&group, peer, buffer] { group.transport->send(buffer, peer); });
  }

  Parcel receive(Group &group, int peer) {
    const Activity activity = Activity::with(group, peer, what);
    const std::vector<size_t> lengths =
        valuesIn<size_t>(mesh.receiveNote(activity, Mailbox::Topic::Setup));
    const Layout layout = Layout::decode(mesh.receiveNote(activity, Mailbox::Topic::Setup));
    mesh.connect(group, {peer});
    const at::Tensor buffer = bufferFor(layout);
    mesh.communicateInTurn(group, activity,
                           [&group, peer, buffer] { group.transport->receive(buffer, peer); });

    const Tensors tensors = layout.unpack(buffer);
    Parcel parcel;
    auto next = tensors.begin();
    for (const size_t length : lengths) {
      parcel.emplace_back(next, next + length);
      next += length;
    }
    return parcel;
  }

  const char *what;
};

/// Joins the parcels of pipeline ranks `senders` of all replicas on the root, replica after
/// replica.
std::vector<Parcel> gatherParcels(const Mesh &place, const Parcel &own,
                                  const std::vector<int> &senders, int root) {
  Courier courier(place, root, "gathering results");
  Mesh::Impl &mesh = courier.mesh;
  std::vector<Parcel> all(senders.size() * place.replicas(), own);
  mesh.guard([&] {
    for (size_t at = 0; at < senders.size(); ++at) {
      Parcel parcel = own;
      courier.carry(mesh.pipeline, senders[at], root, parcel);
      for (int replica = 0; replica < place.replicas() && place.rank() == root; ++replica)
        courier.carry(mesh.replicas, replica, 0, all[replica * senders.size() + at] = parcel);
    }
    mesh.drain(); // Results are gathered to be read, so this is where a failure should show.
  });
  return place.rank() == root && place.replica() == 0 ? all : std::vector<Parcel>();
}

} // namespace

Batch scatterBatch(const Mesh &mesh, const CompiledSchedule &schedule, const Batch &batch,
                   int root) {
  Courier courier(mesh, root, "scattering a batch");
  Parcel mine(3);
  courier.mesh.guard([&] {
    Parcel share(3);
    for (const at::Tensor &input :
         mesh.rank() == root && mesh.replica() == 0 ? batch.inputs : Tensors())
      if (input.defined() && input.dim() > 0 && input.size(0) % mesh.replicas() != 0)
        throwUsage("{0} replicas count equally in a mean, so they cannot share {1}",
                   mesh.replicas(), counted(input.size(0), "row"));
    if (mesh.rank() == root) {
      const std::vector<Batch> shares =
          split(mesh.replica() == 0 ? batch : Batch(), mesh.replicas());
      for (int replica = 0; replica < mesh.replicas(); ++replica) {
        Parcel parcel = {shares[replica].inputs, shares[replica].targets, shares[replica].extras};
        courier.carry(courier.mesh.replicas, 0, replica, parcel);
        if (replica == mesh.replica())
          share = std::move(parcel);
      }
    }
    for (int rank = 0; rank < mesh.ranks(); ++rank) {
      Parcel parcel = {rank == schedule.rankOf(0) ? share[0] : Tensors(),
                       rank == schedule.rankOf(schedule.stages() - 1) ? share[1] : Tensors(),
                       share[2]};
      courier.carry(courier.mesh.pipeline, root, rank, parcel);
      if (rank == mesh.rank())
        mine = std::move(parcel);
    }
  });
  for (Tensors &list : mine)
    for (at::Tensor &tensor : list)
      tensor = tensor.defined() ? tensor.to(mesh.device()) : tensor;
  return {mine[0], mine[1], mine[2]};
}

StepResult gatherResults(const Mesh &mesh, const CompiledSchedule &schedule,
                         const StepResult &result, int root) {
  Parcel own = {{result.loss}, result.losses};
  llvm::append_range(own, result.outputs);
  StepResult all;
  Tensors totals;
  for (const Parcel &parcel :
       gatherParcels(mesh, own, {schedule.rankOf(schedule.stages() - 1)}, root)) {
    if (parcel[0].front().defined())
      totals.push_back(parcel[0].front());
    llvm::append_range(all.losses, parcel[1]);
    llvm::append_range(all.outputs, llvm::drop_begin(parcel, 2));
  }
  if (!totals.empty())
    all.loss = at::stack(totals).mean();
  return all;
}

std::vector<Tensors> gatherTensors(const Mesh &mesh, const Tensors &tensors, int root) {
  std::vector<int> everybody(mesh.ranks());
  std::iota(everybody.begin(), everybody.end(), 0);
  std::vector<Tensors> all;
  for (const Parcel &parcel : gatherParcels(mesh, {tensors}, everybody, root))
    all.push_back(parcel.front());
  return all;
}

} // namespace schedc

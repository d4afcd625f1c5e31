#include "runtime/mesh/Group.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace schedc {

std::array<Membership, 2> membershipsOf(int place, int ranks, int replicas,
                                        const c10::intrusive_ptr<c10d::Store> &store) {
  const int rank = place / replicas;
  const int replica = place % replicas;
  return {
      {{rank, ranks, c10::make_intrusive<c10d::PrefixStore>(text("pipeline-{0}", replica), store)},
       {replica, replicas,
        c10::make_intrusive<c10d::PrefixStore>(text("replicas-{0}", rank), store)}}};
}

} // namespace schedc

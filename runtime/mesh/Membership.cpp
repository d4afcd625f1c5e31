#include "runtime/mesh/Membership.h"

#include "runtime/control/OwnAddress.h"
#include "runtime/transport/ProcessGroupTransport.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace schedc {

std::array<Seat, 2> seatsOf(int place, int ranks, int replicas, const StorePointer &store) {
  const int rank = place / replicas;
  const int replica = place % replicas;
  return {
      {{rank, ranks, c10::make_intrusive<c10d::PrefixStore>(text("pipeline-{0}", replica), store)},
       {replica, replicas,
        c10::make_intrusive<c10d::PrefixStore>(text("replicas-{0}", rank), store)}}};
}

Membership membershipAt(const Seat &seat, const std::string &host, Seconds timeout) {
  return {seat.self, seat.size, [=] {
            return openTcpChannel(*seat.store, seat.self, seat.size, host, c10dTimeoutFor(timeout));
          }};
}

Membership membershipOf(const ProcessGroupPointer &group, const ProcessGroupPointer &carrier,
                        c10::Device device, Seconds timeout) {
  if (!group || group->getSize() == 1)
    return {};
  if (!group->getStore())
    throwUsage("the process group has no store, through which the ranks find each other");
  Membership membership = membershipAt({group->getRank(), group->getSize(), group->getStore()},
                                       device.is_cpu() ? glooAddress() : ncclAddress(), timeout);
  membership.makeTransport = [=](Mailbox &, Alarm &) {
    return makeProcessGroupTransport(carrier, device, *group);
  };
  auto *prefixed = dynamic_cast<c10d::PrefixStore *>(group->getStore().get());
  membership.jobStore = prefixed ? prefixed->getUnderlyingNonPrefixStore() : group->getStore();
  return membership;
}

std::chrono::milliseconds c10dTimeoutFor(Seconds timeout) {
  return std::chrono::ceil<std::chrono::milliseconds>(1.25 * timeout + Seconds(1));
}

} // namespace schedc

// Joins a group through an NCCL communicator of our own.
#pragma once

#include "runtime/mesh/Membership.h"
#include "runtime/transport/NcclTransport.h"

namespace schedc {

inline TransportMaker nativeNccl(const NcclOptions &options) {
  return [options](Mailbox &mailbox, Alarm &alarm) {
    const std::string id =
        mailbox.self == 0 ? makeNcclId() : mailbox.receive(0, Mailbox::Topic::Exchange);
    if (mailbox.self == 0)
      mailbox.broadcast(Mailbox::Topic::Exchange, id);
    return makeNcclTransport(id, mailbox.self, mailbox.size, options, alarm);
  };
}

/// For a place's seats in its pipeline and among its replicas. Only transfers between stages spin
/// beside the compute, so only they are kept to a few SMs.
inline std::array<Membership, 2> nativeMemberships(const std::array<Seat, 2> &seats,
                                                   const std::string &host,
                                                   const MeshOptions &options, NcclOptions nccl) {
  std::array memberships = {membershipAt(seats[0], host, options.timeout),
                            membershipAt(seats[1], host, options.timeout)};
  memberships[1].makeTransport = nativeNccl(nccl);
  nccl.maxCtas = options.maxTransferSms;
  memberships[0].makeTransport = nativeNccl(nccl);
  return memberships;
}

} // namespace schedc

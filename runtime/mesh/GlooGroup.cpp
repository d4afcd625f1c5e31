#include "runtime/mesh/GlooGroup.h"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

// LibTorch ships this header without Gloo's own. It holds Gloo's types by pointer only, so the
// distribution's headers serve whatever Gloo is inside LibTorch.
#define USE_C10D_GLOO
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace schedc {

c10::intrusive_ptr<c10d::ProcessGroup> makeGlooGroup(const Seat &seat, const std::string &host,
                                                     std::chrono::milliseconds timeout) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(timeout);
  options->devices = {Gloo::createDeviceForHostname(host)};
  auto group = c10::make_intrusive<c10d::ProcessGroup>(seat.store, seat.self, seat.size);
  group->setBackend(c10::kCPU, c10d::ProcessGroup::GLOO,
                    c10::make_intrusive<Gloo>(seat.store, seat.self, seat.size, options));
  group->setDefaultBackend(c10d::ProcessGroup::GLOO);
  return group;
}

} // namespace schedc

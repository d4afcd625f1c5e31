// What a rank is doing, kept cheaply, and put into words only if it fails.
#pragma once

#include "compiler/Program.h"
#include "runtime/control/Group.h"

namespace schedc {

struct Activity {
  /// An instruction of `rank` in `program`.
  const Program *program = nullptr;
  int rank = 0;
  int index = 0;
  /// What it is, if it is no instruction or comes before that one: "scattering a batch".
  const char *what = nullptr;
  /// With whom, if the instruction does not tell.
  const Group *group = nullptr;
  int peer = none;

  static Activity with(const Group &group, int peer, const char *what) {
    return {.what = what, .group = &group, .peer = peer};
  }

  /// "in 1RECV_F2 (1f1b.sched:7:53, phase steady) from rank 0".
  std::string str() const;
};

} // namespace schedc

// A plan in torchtitan's terms.
#pragma once

#include "planner/Plan.h"

namespace schedc::planner {

/// `layout` under FSDP, with whole experts where they can be had, with nothing overlapped or
/// offloaded, and with full recomputation in place of any that torchtitan lacks.
Layout nearestInTorchtitan(const Training &training, Layout layout);

/// Why torchtitan cannot run a layout that was made for another trainer, even under FSDP and with
/// whole experts.
Refusal torchtitanRefusal(const Training &training, const Layout &layout);

/// The tables of a job file for torchtitan 0.2, the last to read TOML. Requires a
/// plan that `Planning` has for torchtitan.
std::string torchtitanOptions(const Training &training, const Plan &plan,
                              llvm::StringRef schedulePath);

/// The releases that are configured in Python.
enum class TorchtitanRelease : uint8_t { V03, V04 };

/// A Python module whose `apply(config)` sets a trainer's configuration to the plan, likewise. It
/// has schedc run the pipeline unless `with_schedc=False`, and finds the file `scheduleName` beside
/// itself.
std::string torchtitanModule(const Training &training, const Plan &plan,
                             llvm::StringRef scheduleName, TorchtitanRelease release);

} // namespace schedc::planner

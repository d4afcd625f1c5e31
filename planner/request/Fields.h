// An estimate as the fields of `--json`, from which Python's results are made too.
#pragma once

#include "planner/request/EstimateRequest.h"

#include "llvm/Support/JSON.h"

namespace schedc::planner {

/// An item of a rank's time or memory, under the name that its table and its field have.
template <typename Items> struct Column {
  const char *name;
  double Items::*item;
};

inline constexpr auto timeColumns = std::to_array<Column<TimeItems>>({
    {"layers", &TimeItems::layers},
    {"embedding", &TimeItems::embedding},
    {"head", &TimeItems::head},
    {"recompute", &TimeItems::recomputation},
    {"collectives", &TimeItems::communication},
    {"host", &TimeItems::host},
    {"replicas", &TimeItems::replicaTraffic},
    {"optimizer", &TimeItems::optimizer},
    {"idle", &TimeItems::idle},
});

inline constexpr auto memoryColumns = std::to_array<Column<MemoryItems>>({
    {"layers", &MemoryItems::layers},
    {"embedding", &MemoryItems::embedding},
    {"head", &MemoryItems::head},
    {"activations", &MemoryItems::activations},
    {"workspace", &MemoryItems::workspace},
    {"buffers", &MemoryItems::buffers},
    {"allocator", &MemoryItems::allocator},
});

/// A plan's settings and totals.
llvm::json::Object fieldsOf(const Training &training, const Plan &plan);

/// The same, with the model's size and each rank's items.
llvm::json::Object fieldsOf(const EstimateAnswer &answer);

} // namespace schedc::planner

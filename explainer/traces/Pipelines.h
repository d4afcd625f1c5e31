// Sorts the ranks of a job into its pipelines, and gives every cell its stage and its microbatch.
#pragma once

#include "explainer/traces/RankRecord.h"

namespace schedc {

/// The ranks of one pipeline, in its order.
using RecordedPipeline = std::vector<RankRecord>;

/// A job with data or tensor parallelism has several. Abandons, and says what to record, if a rank
/// shows no pipeline or a pipeline lacks a rank.
std::vector<RecordedPipeline> pipelinesOf(std::vector<RankRecord> records);

} // namespace schedc

#pragma once

#include <cstdint>
#include <vector>

#include "sync/exchange.h"
#include "train/execute/rank_info.h"
#include "train/observer.h"

// The corrupt images that a job has skipped: training's by index, and evaluation's after those.

namespace lockstep::train {

// Those that this worker knows of, in order.
std::vector<int64_t> SkippedImages(const Setup& setup);
void AddSkippedImage(const Setup& setup, int64_t number);

// Afterwards every worker knows of all that any did. Returns them.
absl::StatusOr<std::vector<int64_t>> ShareSkippedImages(const Setup& setup,
                                                        const RankInfo& rank_info,
                                                        sync::Exchange* exchange);

// A warning that names the first few.
std::string DescribeSkippedImages(const Setup& setup, const std::vector<int64_t>& numbers);

}  // namespace lockstep::train

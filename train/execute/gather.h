#pragma once

#include <span>
#include <vector>

#include "sync/control_channel.h"
#include "train/execute/rank_info.h"

namespace lockstep::train {

// Each worker's values, in rank order, when none knows how many the others have. The channel is
// null for a lone worker.
absl::StatusOr<std::vector<std::vector<double>>> GatherLists(std::span<const double> values,
                                                             const RankInfo& rank_info,
                                                             sync::ControlChannel* channel);

}  // namespace lockstep::train

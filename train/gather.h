#pragma once

#include <span>
#include <vector>

#include "sync/exchange.h"
#include "train/seat.h"

namespace lockstep::train {

// Each worker's values, in rank order, when none knows how many the others have. The exchange is
// null for a lone worker.
absl::StatusOr<std::vector<std::vector<double>>> GatherLists(std::span<const double> values,
                                                             const Seat& seat,
                                                             sync::Exchange* exchange);

}  // namespace lockstep::train

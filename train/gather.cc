#include "train/gather.h"

#include <numeric>

namespace lockstep::train {

absl::StatusOr<std::vector<std::vector<double>>> GatherLists(std::span<const double> values,
                                                             const Seat& seat,
                                                             sync::Exchange* exchange) {
  std::vector<std::vector<double>> lists(seat.workers);
  if (exchange == nullptr || seat.workers == 1) {
    lists[seat.rank].assign(values.begin(), values.end());
    return lists;
  }
  ASSIGN_OR_RETURN(const std::vector<double> counts,
                   exchange->Gather({{static_cast<double>(values.size())}}, seat.workers));
  const auto total = static_cast<int64_t>(std::accumulate(counts.begin(), counts.end(), 0.0));
  if (total == 0) return lists;
  ASSIGN_OR_RETURN(const std::vector<double> all, exchange->Gather(values, total));
  auto next = all.begin();
  for (size_t rank = 0; rank < lists.size(); ++rank) {
    lists[rank].assign(next, next + static_cast<int64_t>(counts[rank]));
    next += std::ssize(lists[rank]);
  }
  return lists;
}

}  // namespace lockstep::train

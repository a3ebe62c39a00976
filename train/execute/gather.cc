#include "train/execute/gather.h"

#include <numeric>

namespace lockstep::train {

absl::StatusOr<std::vector<std::vector<double>>> GatherLists(std::span<const double> values,
                                                             const RankInfo& rank_info,
                                                             sync::ControlChannel* channel) {
  std::vector<std::vector<double>> lists(rank_info.workers);
  if (channel == nullptr || rank_info.workers == 1) {
    lists[rank_info.rank].assign(values.begin(), values.end());
    return lists;
  }
  ASSIGN_OR_RETURN(const std::vector<double> counts,
                   channel->Gather({{static_cast<double>(values.size())}}, rank_info.workers));
  const auto total = static_cast<int64_t>(std::accumulate(counts.begin(), counts.end(), 0.0));
  if (total == 0) return lists;
  ASSIGN_OR_RETURN(const std::vector<double> all, channel->Gather(values, total));
  auto next = all.begin();
  for (size_t rank = 0; rank < lists.size(); ++rank) {
    lists[rank].assign(next, next + static_cast<int64_t>(counts[rank]));
    next += std::ssize(lists[rank]);
  }
  return lists;
}

}  // namespace lockstep::train

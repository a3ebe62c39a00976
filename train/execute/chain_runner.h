#pragma once

#include <array>
#include <map>
#include <memory>
#include <stop_token>
#include <vector>

#include <absl/functional/function_ref.h>

#include "sync/exchange.h"
#include "train/execute/shard_source.h"

namespace lockstep::train {

// Takes the steps of a job whose shards add up in a chain: ((first + second) + third) and so on. A
// shard pauses after each group of its gradients, which are added in place and then forgotten.
class ChainRunner {
 public:
  using Parts = std::span<const sync::GradientPart>;

  ChainRunner(const Setup& setup, Lanes& lanes, const ops::Optimizer& optimizer);

  // Without an exchange, this worker keeps the sum itself.
  absl::Status SetPeers(const RankInfo& rank_info, sync::Exchange* exchange);
  // The source must have begun the batch, and the optimizer or the exchange the step.
  absl::Status Step(const BatchShape& batch, ShardSource& source, const std::stop_token& stop);
  // Runs the shard that is in the lane, for a look at its results.
  absl::Status ForEachGroup(const Lanes::Compiled& plan,
                            absl::FunctionRef<absl::Status(Parts)> visit);

  // Null unless this worker keeps it.
  const ops::Buffer* sum() const { return sum_.get(); }

 private:
  struct Group {
    // Null if the group before has computed these too.
    std::unique_ptr<ops::Recording> compute;
    std::vector<sync::GradientPart> parts;
    // For a lone worker: the first shard's part in the sum, and any other's.
    std::unique_ptr<ops::Recording> start;
    std::unique_ptr<ops::Recording> add;
  };

  absl::StatusOr<const std::vector<Group>*> GroupsOf(const Lanes::Compiled& compiled);
  absl::Status RecordAdditions(Group& group);

  const Setup& setup_;
  Lanes& lanes_;
  const ops::Optimizer& optimizer_;
  // Those of a worker that has no shard in a round.
  std::vector<Group> idle_;
  RankInfo rank_info_;
  sync::Exchange* exchange_ = nullptr;
  std::unique_ptr<ops::Buffer> sum_;
  // A copy and an addition, by their floats.
  std::map<int64_t, std::array<std::unique_ptr<ops::Kernel>, 2>> kernels_;
  std::unique_ptr<ops::Recording> update_;
  std::map<const Lanes::Compiled*, std::vector<Group>> groups_;
  // Lanes::version() when the groups were recorded.
  int64_t version_ = 0;
};

}  // namespace lockstep::train

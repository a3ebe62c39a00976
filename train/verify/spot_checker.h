#pragma once

#include <optional>
#include <stop_token>
#include <string_view>

#include "lockstep/v1/cluster.pb.h"
#include "sync/exchange.h"
#include "train/execute/step_executor.h"
#include "train/verify/state_hash.h"
#include "train/verify/vote.h"

namespace lockstep::train {

// Lets a generation's workers check each other. Under the guarantee their states are the same to
// the bit, and so are their gradients of any one shard, so a difference is a fault of some machine.
//
// All workers make the same calls. A difference is a DATA_LOSS error, and is final.
class SpotChecker {
 public:
  struct Peers {
    int64_t workers;
    // Identifies this worker to the coordinator.
    int64_t ticket;
    sync::Exchange* exchange;
    std::stop_token stop;
  };

  // In place of the steps of a worker whose state is partly another's.
  static constexpr int64_t kTorn = -1;

  SpotChecker(const Setup& setup, Lanes& lanes, const ops::Optimizer& optimizer,
              StepExecutor& executor);

  // Before the workers all take the state of one, which would hide a fault in it. All compare
  // their frozen tensors, and those that have had as many steps compare the rest.
  absl::Status CompareBeforeJoining(const Peers& peers, int64_t steps);

  // Checks if any worker is `relying` on the state, or is new, or if that is cheap enough by now.
  // Without `loads` it leaves the gradients out, and needs no data.
  absl::Status CheckIfDue(const Peers& peers, int64_t steps, bool relying, bool loads);

  const std::optional<v1::Disagreement>& disagreement() const { return disagreement_; }

 private:
  bool AppliesTo(const Peers& peers) const;
  absl::Status Check(const Peers& peers, int64_t steps, bool loads);
  // The hashes are cut to 52 bits, which a double carries exactly.
  absl::StatusOr<double> HashState(const Peers& peers, Tensors which) const;
  absl::StatusOr<double> HashGradient(int64_t steps, const std::stop_token& stop);
  absl::Status Disagree(std::string_view what, int64_t steps, const Vote& vote,
                        std::span<const double> tickets);

  const Setup& setup_;
  Lanes& lanes_;
  const ops::Optimizer& optimizer_;
  StepExecutor& executor_;

  std::optional<int64_t> checked_at_;
  Instant due_;
  std::optional<v1::Disagreement> disagreement_;
};

}  // namespace lockstep::train

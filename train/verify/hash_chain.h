#pragma once

#include <optional>
#include <string>

#include "lockstep/v1/checkpoint.pb.h"
#include "sync/control_channel.h"
#include "train/execute/lanes.h"
#include "train/execute/rank_info.h"
#include "train/verify/state_hash.h"

namespace lockstep::train {

// The hashes of a run's weights and running statistics, each of which also covers the one before.
// A job without the guarantee has none.
class HashChain {
 public:
  // The chain has a link at the start, at steps 1 to 10, at every 10th up to 100, every 100th up to
  // 10,000, every 1,000th up to 100,000, and so on. So it stays short, and is the same however the
  // job is run.
  static bool IsMilestone(int64_t steps);

  HashChain(const Setup& setup, const Lanes& lanes);

  // The lanes' state has now had this many steps.
  absl::Status Reach(int64_t steps);
  // For the state as it is now. It follows the chain, and joins it only at a milestone.
  absl::StatusOr<v1::StateHash> Tip(int64_t steps) const;
  // The same, to follow any link.
  absl::StatusOr<v1::StateHash> After(const std::string& link, int64_t steps) const;
  bool enabled() const { return enabled_; }
  // The latest, or "".
  std::string link() const { return hashes_.empty() ? "" : hashes_.back().link(); }

  // The chain and its tip.
  absl::Status Save(int64_t steps, v1::Manifest& manifest) const;
  void Restore(const v1::Manifest& manifest);
  // All workers call it, and get the links up to `steps` that the furthest has.
  absl::Status Share(int64_t steps, const RankInfo& rank_info, sync::ControlChannel& channel);

 private:
  const Setup& setup_;
  const Lanes& lanes_;
  const bool enabled_;
  std::vector<v1::StateHash> hashes_;
  // LoRA's base is hashed only once.
  mutable std::vector<TensorHash> base_;
};

// The first of the program's tensors in which two states differ.
std::optional<std::string> FirstDifference(const model::Program& program, const v1::StateHash& a,
                                           const v1::StateHash& b);

}  // namespace lockstep::train

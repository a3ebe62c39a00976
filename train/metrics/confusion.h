#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>

#include "lockstep/v1/job.pb.h"
#include "sync/exchange.h"
#include "train/execute/rank_info.h"

namespace lockstep::train {

// Counts what an evaluation's samples were taken for.
class ConfusionCounter {
 public:
  explicit ConfusionCounter(const Setup& setup);

  void Add(int64_t index, std::span<const float> logits);
  // Over all workers, each of which must call it. Nothing if the job keeps no such matrix.
  absl::StatusOr<std::optional<v1::Confusion>> Total(const RankInfo& rank_info,
                                                     sync::Exchange* exchange) const;
  void Clear() { cells_.clear(); }

 private:
  const Setup& setup_;
  const bool wanted_;
  // By the true class times the number of classes, plus the guess.
  std::map<int64_t, int64_t> cells_;
};

}  // namespace lockstep::train

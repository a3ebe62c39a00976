#pragma once

#include <memory>
#include <span>
#include <vector>

#include "sync/block_transfer.h"

namespace lockstep::sync {

// Adds a step's shards one after another. Each block's owner adds that block of every shard, so the
// order does not depend on the workers, and none needs room for a shard's whole contribution. With
// a sliced optimizer, a worker has room for its own blocks alone.
class ChainSum {
 public:
  // The replica and the transfer must outlive it.
  static absl::StatusOr<std::unique_ptr<ChainSum>> Create(const Replica& replica,
                                                          ops::Partition partition, int rank,
                                                          BlockTransfer& transfer);

  absl::Status Add(std::span<const GradientPart> parts, Range shards);
  // Gives every worker all that its update needs: the sum, or else the squares of all of it.
  absl::Status Finish();
  ops::Address total() const { return total_->address(); }
  absl::StatusOr<double> Norm() const;

 private:
  ChainSum(const Replica& replica, ops::Partition partition, int rank, BlockTransfer& transfer)
      : replica_(replica), partition_(std::move(partition)), rank_(rank), transfer_(transfer) {}

  bool is_sliced() const { return replica_.optimizer->slice() != nullptr; }
  // Where the statistics and the metrics start. Rank 0 adds those.
  int64_t rest() const {
    return is_sliced() ? partition_.SliceFloats(rank_) : replica_.segments.parameters;
  }

  const Replica& replica_;
  const ops::Partition partition_;
  const int rank_;
  BlockTransfer& transfer_;
  std::unique_ptr<ops::Buffer> total_;
  std::unique_ptr<ops::Recording> square_;
  std::vector<BlockTransfer::Run> runs_;
  // What Finish gathers.
  std::vector<BlockTransfer::Run> results_;
};

}  // namespace lockstep::sync

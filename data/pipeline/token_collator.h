#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "data/pipeline/collator.h"
#include "data/text/token_set.h"

namespace lockstep::data {

// For text. A shard's samples lie end to end, and a batch's are assigned to its shards so that each
// has about as many tokens.
class TokenCollator : public Collator {
 public:
  TokenCollator(const v1::JobSpec& spec, Split split, std::shared_ptr<const TokenSet> tokens,
                std::shared_ptr<const Targets> targets);

  int64_t IndexAt(const ShardRequest& request, int64_t place) const override;
  std::string NameOf(int64_t index) const override { return tokens_->NameOf(index); }
  int64_t TokensAt(const ShardRequest& request) const override;

 protected:
  ops::Lengths LengthsOf(const ShardRequest& request) const override;
  absl::Status Load(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                    const Target& target) const override;

 private:
  struct Batch {
    uint32_t epoch;
    Range places;
    absl::Status status;
    // In the order of the shards.
    std::vector<int64_t> indices;
    std::vector<TokenSet::Entry> entries;
    // Of each shard.
    int32_t length = 0;
    int64_t learnt = 0;
  };

  std::shared_ptr<const Batch> BatchOf(const ShardRequest& request) const;
  absl::Status Arrange(const ShardRequest& request, Batch& batch) const;
  // The tokens that the model must read.
  int64_t InputsOf(const TokenSet::Entry& entry) const;

  const std::shared_ptr<const TokenSet> tokens_;
  // May be null.
  const std::shared_ptr<const Targets> targets_;
  const bool causal_;
  // A classifier's results are reported by place.
  const bool keeps_order_;
  const int64_t shard_size_;
  const uint32_t vocabulary_;

  // The latest batch. Its other shards come next.
  mutable std::mutex latest_mutex_;
  mutable std::shared_ptr<const Batch> latest_;
};

}  // namespace lockstep::data

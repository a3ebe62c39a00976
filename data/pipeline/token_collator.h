#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "data/pipeline/collator.h"
#include "data/text/token_set.h"

namespace lockstep::data {

// For text. A shard's samples lie end to end, and a batch's are assigned to its shards so that each
// has about as many tokens. Prompts that start alike can share those rows.
class TokenCollator : public Collator {
 public:
  TokenCollator(const v1::JobSpec& spec, Split split, std::shared_ptr<const TokenSet> tokens,
                std::shared_ptr<const Targets> targets);

  void KeepSamplesWhole() override { shares_prefixes_ = false; }
  int64_t IndexAt(const ShardRequest& request, int64_t place) const override;
  std::string NameOf(int64_t index) const override { return tokens_->NameOf(index); }
  int64_t TokensAt(const ShardRequest& request) const override;

 protected:
  ops::Lengths LengthsOf(const ShardRequest& request) const override;
  absl::Status Load(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                    const Target& target) const override;

 private:
  struct Sample {
    int64_t index;
    TokenSet::Entry entry;
    // How many of its first rows are those of the sample before it.
    int64_t shared = 0;
  };
  struct Batch {
    uint32_t epoch;
    Range places;
    absl::Status status;
    // In the order of the shards.
    std::vector<Sample> samples;
    // Each shard's rows, and its keys.
    ops::Lengths lengths{};
    int64_t learnt = 0;
  };

  std::shared_ptr<const Batch> BatchOf(const ShardRequest& request) const;
  absl::Status Arrange(const ShardRequest& request, Batch& batch) const;
  // Reorders each shard's samples and shares their rows, if that saves enough.
  absl::Status SharePrefixes(Batch& batch) const;
  // The first tokens, whose rows have no label.
  absl::StatusOr<std::vector<uint32_t>> PromptOf(const TokenSet::Entry& entry) const;
  // In the fullest shard.
  int64_t MostRows(std::span<const Sample> samples) const;
  // The tokens that the model must read.
  int64_t InputsOf(const TokenSet::Entry& entry) const;

  const std::shared_ptr<const TokenSet> tokens_;
  // May be null.
  const std::shared_ptr<const Targets> targets_;
  const bool causal_;
  // A classifier's results are reported by place.
  const bool keeps_order_;
  bool shares_prefixes_;
  const int64_t shard_size_;
  const uint32_t vocabulary_;

  // The latest batch. Its other shards come next.
  mutable std::mutex latest_mutex_;
  mutable std::shared_ptr<const Batch> latest_;
};

}  // namespace lockstep::data

#include "data/pipeline/token_collator.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "data/targets.h"
#include "data/text/packing.h"
#include "job/recipe.h"
#include "job/schema.h"

namespace lockstep::data {
namespace {

using Fields = job::TextFields;

// Anything near this is refused as too large for a tensor.
constexpr int64_t kMaxTokensInShard = 1 << 30;

int32_t LengthFor(int64_t tokens) {
  return static_cast<int32_t>(PaddedLength(std::min(tokens, kMaxTokensInShard)));
}

ops::Lengths Longest(const v1::JobSpec& spec, const TokenSet& tokens) {
  const int64_t batch = std::max(spec.batch_size(), spec.eval().batch_size());
  return {LengthFor(std::min<int64_t>(spec.shard_size(), batch) * tokens.longest())};
}

}  // namespace

TokenCollator::TokenCollator(const v1::JobSpec& spec, Split split,
                             std::shared_ptr<const TokenSet> tokens,
                             std::shared_ptr<const Targets> targets)
    : Collator(spec.data(), split, tokens->size(),
               job::TextSchema(job::IsCausalLm(spec), targets ? targets->width() : 0),
               Longest(spec, *tokens)),
      tokens_(std::move(tokens)),
      targets_(std::move(targets)),
      causal_(job::IsCausalLm(spec)),
      keeps_order_(!causal_ && split == Split::kEval),
      shard_size_(spec.shard_size()),
      vocabulary_(spec.model().transformer().vocab_size()) {}

int64_t TokenCollator::InputsOf(const TokenSet::Entry& entry) const {
  // The last token of a causal sample is only a label.
  return !causal_ ? entry.size : entry.learnt == 0 ? 0 : entry.size - 1;
}

absl::Status TokenCollator::Arrange(const ShardRequest& request, Batch& batch) const {
  std::vector<int64_t> indices;
  std::vector<TokenSet::Entry> entries;
  std::vector<int64_t> lengths;
  for (int64_t place = batch.places.begin; place < batch.places.end; ++place) {
    ASSIGN_OR_RETURN(entries.emplace_back(),
                     tokens_->EntryOf(indices.emplace_back(Collator::IndexAt(request, place))));
    // A classifier reads its result at a sample's first token.
    if (!causal_ && entries.back().size == 0)
      return BadInput(NameOf(indices.back()), ": has no tokens");
    lengths.push_back(InputsOf(entries.back()));
    batch.learnt += entries.back().learnt;
  }
  // As one shard they stay in order.
  const std::vector<int64_t> order =
      BalancedOrder(lengths, keeps_order_ ? batch.places.size() : shard_size_);
  std::vector<int64_t> loads(CeilDiv(batch.places.size(), shard_size_));
  for (const int64_t sample : order) {
    loads[std::ssize(batch.indices) / shard_size_] += lengths[sample];
    batch.indices.push_back(indices[sample]);
    batch.entries.push_back(entries[sample]);
  }
  batch.length = LengthFor(std::ranges::max(loads));
  return std::ranges::max(loads) <= batch.length ? absl::OkStatus()
                                                 : BadInput("a shard has too many tokens");
}

std::shared_ptr<const TokenCollator::Batch> TokenCollator::BatchOf(
    const ShardRequest& request) const {
  const std::scoped_lock lock(latest_mutex_);
  if (!latest_ || latest_->epoch != request.epoch || latest_->places != request.batch_places()) {
    auto batch = std::make_shared<Batch>(request.epoch, request.batch_places());
    batch->status = Arrange(request, *batch);
    latest_ = std::move(batch);
  }
  return latest_;
}

int64_t TokenCollator::IndexAt(const ShardRequest& request, int64_t place) const {
  const auto batch = BatchOf(request);
  return batch->status.ok() ? batch->indices[place - batch->places.begin]
                            : Collator::IndexAt(request, place);
}

int64_t TokenCollator::TokensAt(const ShardRequest& request) const {
  int64_t count = 0;
  for (int64_t place = request.places.begin; place < request.places.end; ++place)
    count += tokens_->EntryOf(Collator::IndexAt(request, place)).value_or(TokenSet::Entry()).size;
  return count;
}

ops::Lengths TokenCollator::LengthsOf(const ShardRequest& request) const {
  return {BatchOf(request)->length};
}

absl::Status TokenCollator::Load(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                                 const Target& target) const {
  const auto batch = BatchOf(request);
  RETURN_IF_ERROR(At("data.path", batch->status));
  const auto put = [&](size_t field, int64_t index, int64_t value) {
    target.memory[layout.OffsetOf(field) / 4 + index] =
        std::bit_cast<float>(static_cast<int32_t>(value));
  };
  int64_t row = 0;
  const auto add_row = [&](uint32_t token, int64_t position, Range span, int64_t label) {
    put(Fields::kTokens, row, token);
    put(Fields::kPositions, row, position);
    put(Fields::kSpans, 2 * row, span.begin);
    put(Fields::kSpans, 2 * row + 1, causal_ ? row + 1 : span.end);
    if (causal_) put(Fields::kLabels, row, label);
    ++row;
  };
  int64_t learnt = 0;
  for (int64_t sample = 0; sample < request.places.size(); ++sample) {
    const TokenSet::Entry& entry =
        batch->entries[request.places.begin - batch->places.begin + sample];
    ASSIGN_OR_RETURN(const std::vector<uint32_t> tokens, At("data.path", tokens_->TokensOf(entry)));
    if (std::ranges::any_of(
            tokens, [&](uint32_t it) { return (it & ~TokenSet::kNotLearnt) >= vocabulary_; }))
      return BadInput("data.path: has a token beyond the model's vocabulary");
    const Range span = {row, row + InputsOf(entry)};
    for (int64_t i = 0; i < span.size(); ++i) {
      const bool is_learnt = causal_ && tokens[i + 1] < TokenSet::kNotLearnt;
      add_row(tokens[i] & ~TokenSet::kNotLearnt, i, span, is_learnt ? int64_t{tokens[i + 1]} : -1);
    }
    learnt += entry.learnt;
    if (causal_) continue;
    put(Fields::kLabels, sample, entry.label);
    put(Fields::kStarts, sample, span.begin);
    if (!targets_) continue;
    const int64_t width = targets_->width();
    targets_->Read(entry.label,
                   std::span(target.memory)
                       .subspan(layout.OffsetOf(schema().size() - 1) / 4 + sample * width, width));
  }
  for (const Range padding = {row, batch->length}; row < padding.end;) add_row(0, 0, padding, -1);
  if (!causal_) return absl::OkStatus();
  target.memory[layout.OffsetOf(Fields::kScale) / 4] =
      batch->learnt == 0 ? 0 : 1 / static_cast<float>(batch->learnt);
  target.memory[layout.OffsetOf(Fields::kCount) / 4] = static_cast<float>(learnt);
  return absl::OkStatus();
}

}  // namespace lockstep::data

#include "data/pipeline/token_collator.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "data/targets.h"
#include "data/text/packing.h"
#include "job/recipe.h"
#include "job/schema.h"
#include "job/transformer.h"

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
  const int32_t length = LengthFor(std::min<int64_t>(spec.shard_size(), batch) * tokens.longest());
  return {length, length};
}

// Samples that shared a row would share its masks too.
bool HasDropout(const v1::ModelSpec& model) {
  const v1::Transformer config = job::TransformerOf(model);
  return config.embedding_dropout() > 0 || config.hidden_dropout() > 0 ||
         config.attention_dropout() > 0 || model.lora().dropout() > 0;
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
      shares_prefixes_(spec.data().share_prefixes() &&
                       (split == Split::kEval || !HasDropout(spec.model()))),
      shard_size_(spec.shard_size()),
      vocabulary_(spec.model().transformer().vocab_size()) {}

int64_t TokenCollator::InputsOf(const TokenSet::Entry& entry) const {
  // The last token of a causal sample is only a label.
  return !causal_ ? entry.size : entry.learnt == 0 ? 0 : entry.size - 1;
}

int64_t TokenCollator::MostRows(std::span<const Sample> samples) const {
  std::vector<int64_t> rows(CeilDiv(std::ssize(samples), shard_size_));
  for (int64_t place = 0; place < std::ssize(samples); ++place)
    rows[place / shard_size_] += InputsOf(samples[place].entry) - samples[place].shared;
  return std::ranges::max(rows);
}

absl::StatusOr<std::vector<uint32_t>> TokenCollator::PromptOf(const TokenSet::Entry& entry) const {
  if (entry.learnt >= InputsOf(entry)) return std::vector<uint32_t>();
  ASSIGN_OR_RETURN(std::vector<uint32_t> tokens, tokens_->TokensOf(entry));
  // A row's label is the next token.
  const auto label = std::find_if(tokens.begin() + 1, tokens.end(),
                                  [](uint32_t it) { return it < TokenSet::kNotLearnt; });
  tokens.erase(label - 1, tokens.end());
  return tokens;
}

absl::Status TokenCollator::SharePrefixes(Batch& batch) const {
  std::vector<Sample> samples;
  for (int64_t shard = 0; std::ssize(samples) < batch.places.size(); ++shard) {
    const Range own = Piece(batch.places.size(), shard_size_, shard);
    std::vector<std::vector<uint32_t>> prompts;
    for (int64_t place = own.begin; place < own.end; ++place) {
      ASSIGN_OR_RETURN(prompts.emplace_back(), PromptOf(batch.samples[place].entry));
    }
    for (const auto [sample, shared] : OrderByPrefix(prompts))
      samples.emplace_back(batch.samples[own.begin + sample]).shared = shared;
  }
  // Gathering the keys has a cost, and so has another plan.
  const int32_t rows = LengthFor(MostRows(samples));
  if (rows > batch.lengths[0] - CeilDiv(batch.lengths[0], 16)) return absl::OkStatus();
  batch.lengths[0] = rows;
  batch.samples = std::move(samples);
  return absl::OkStatus();
}

absl::Status TokenCollator::Arrange(const ShardRequest& request, Batch& batch) const {
  std::vector<Sample> drawn;
  std::vector<int64_t> lengths;
  for (int64_t place = batch.places.begin; place < batch.places.end; ++place) {
    const int64_t index = Collator::IndexAt(request, place);
    ASSIGN_OR_RETURN(const TokenSet::Entry entry, tokens_->EntryOf(index));
    // A classifier reads its result at a sample's first token.
    if (!causal_ && entry.size == 0) return BadInput(NameOf(index), ": has no tokens");
    drawn.push_back({index, entry});
    lengths.push_back(InputsOf(entry));
    batch.learnt += entry.learnt;
  }
  // As one shard they stay in order.
  for (const int64_t sample :
       BalancedOrder(lengths, keeps_order_ ? batch.places.size() : shard_size_))
    batch.samples.push_back(drawn[sample]);
  const int64_t rows = MostRows(batch.samples);
  batch.lengths = {LengthFor(rows), LengthFor(rows)};
  if (rows > batch.lengths[0]) return BadInput("a shard has too many tokens");
  return shares_prefixes_ ? SharePrefixes(batch) : absl::OkStatus();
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
  return batch->status.ok() ? batch->samples[place - batch->places.begin].index
                            : Collator::IndexAt(request, place);
}

int64_t TokenCollator::TokensAt(const ShardRequest& request) const {
  int64_t count = 0;
  for (int64_t place = request.places.begin; place < request.places.end; ++place)
    count += tokens_->EntryOf(Collator::IndexAt(request, place)).value_or(TokenSet::Entry()).size;
  return count;
}

ops::Lengths TokenCollator::LengthsOf(const ShardRequest& request) const {
  return BatchOf(request)->lengths;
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
  std::vector<int64_t> key_rows;
  const auto add_row = [&](uint32_t token, int64_t position, Range span, int64_t label) {
    put(Fields::kTokens, row, token);
    put(Fields::kPositions, row, position);
    put(Fields::kSpans, 2 * row, span.begin);
    put(Fields::kSpans, 2 * row + 1, span.end);
    if (causal_) put(Fields::kLabels, row, label);
    ++row;
  };
  int64_t learnt = 0;
  Range span;
  for (int64_t sample = 0; sample < request.places.size(); ++sample) {
    const auto& [index, entry, shared] =
        batch->samples[request.places.begin - batch->places.begin + sample];
    ASSIGN_OR_RETURN(const std::vector<uint32_t> tokens, At("data.path", tokens_->TokensOf(entry)));
    if (std::ranges::any_of(
            tokens, [&](uint32_t it) { return (it & ~TokenSet::kNotLearnt) >= vocabulary_; }))
      return BadInput("data.path: has a token beyond the model's vocabulary");
    const Range previous = std::exchange(span, {span.end, span.end + InputsOf(entry)});
    for (int64_t i = 0; i < span.size(); ++i) {
      key_rows.push_back(i < shared ? key_rows[previous.begin + i] : row);
      if (i < shared) continue;
      const bool is_learnt = causal_ && tokens[i + 1] < TokenSet::kNotLearnt;
      add_row(tokens[i] & ~TokenSet::kNotLearnt, i,
              causal_ ? Range{span.begin, span.begin + i + 1} : span,
              is_learnt ? int64_t{tokens[i + 1]} : -1);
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
  // The padding is one more sample, among the last keys.
  const int64_t rows = batch->lengths[0];
  const int64_t keys = batch->lengths[1];
  for (const int64_t first = keys - (rows - row); row < rows;)
    add_row(0, 0, {first, causal_ ? keys - (rows - row - 1) : keys}, -1);
  if (!causal_) return absl::OkStatus();
  key_rows.resize(keys);
  for (int64_t key = 0; key < keys; ++key) put(Fields::kKeyRows, key, key_rows[key]);
  target.memory[layout.OffsetOf(Fields::kScale) / 4] =
      batch->learnt == 0 ? 0 : 1 / static_cast<float>(batch->learnt);
  target.memory[layout.OffsetOf(Fields::kCount) / 4] = static_cast<float>(learnt);
  return absl::OkStatus();
}

}  // namespace lockstep::data

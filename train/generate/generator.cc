#include "train/generate/generator.h"

#include <algorithm>

#include "base/portable_math.h"
#include "graph/narrow_base.h"
#include "job/schema.h"

namespace lockstep::train {
namespace {

// A prompt goes through in pieces, so that memory does not grow with it.
constexpr int64_t kPiece = 256;

}  // namespace

absl::StatusOr<const Generator::Compiled*> Generator::PlanFor(int32_t tokens) {
  if (plans_.contains(tokens)) return &plans_.at(tokens);
  ASSIGN_OR_RETURN(model::Program::Decoding decoding, program_.BuildDecoding(tokens, capacity_));
  graph::ReadNarrowBase(decoding.graph, state_.base_types(), backend_.widens_weights());
  ASSIGN_OR_RETURN(graph::Plan plan, graph::Plan::Compile(decoding.graph, backend_));
  const ops::MicrobatchLayout layout = {program_.schema(), {.lengths = {tokens, tokens}}};
  ASSIGN_OR_RETURN(auto arena, backend_.Allocate(plan.arena_bytes()));
  ASSIGN_OR_RETURN(auto microbatch, backend_.Allocate(layout.bytes()));
  if (!cache_) {
    cache_bytes_ = decoding.cache_bytes;
    row_bytes_ = decoding.row_bytes;
    logits_.resize(decoding.vocabulary);
    ASSIGN_OR_RETURN(
        cache_, backend_.Allocate(cache_bytes_ + capacity_ * row_bytes_ + 4 * decoding.vocabulary));
  }
  return &plans_.emplace(tokens, Compiled{std::move(plan), std::move(arena), std::move(microbatch)})
              .first->second;
}

absl::Status Generator::Run(std::span<const int32_t> tokens) {
  using Fields = job::TextFields;
  const auto count = static_cast<int32_t>(tokens.size());
  ASSIGN_OR_RETURN(const Compiled* compiled, PlanFor(count));
  const ops::MicrobatchLayout layout = {program_.schema(), {.lengths = {count, count}}};
  std::vector<int32_t> words(layout.bytes() / 4);
  for (int32_t i = 0; i < count; ++i) {
    words[layout.OffsetOf(Fields::kTokens) / 4 + i] = tokens[i];
    words[layout.OffsetOf(Fields::kPositions) / 4 + i] = length_ + i;
    words[layout.OffsetOf(Fields::kSpans) / 4 + int64_t{2} * i + 1] = length_ + i + 1;
  }
  RETURN_IF_ERROR(backend_.Upload(ops::BytesOf(words), compiled->microbatch->address()));
  const ops::Address rows = cache_->address() + length_ * row_bytes_;
  ASSIGN_OR_RETURN(
      const auto recording,
      backend_.Record({{compiled->plan.Bind({.arena = compiled->arena->address(),
                                             .state = state_.flat().start,
                                             .microbatch = compiled->microbatch->address(),
                                             .result = rows,
                                             .batch = cache_->address(),
                                             .base = state_.base()})}}));
  RETURN_IF_ERROR(recording->Replay());
  length_ += count;
  return backend_.Download(rows + cache_bytes_, ops::WritableBytesOf(logits_));
}

absl::StatusOr<std::vector<float>> Generator::Append(std::span<const int32_t> tokens) {
  if (tokens.empty() || length_ + std::ssize(tokens) > capacity_)
    return absl::InternalError("the text does not fit the cache");
  for (int64_t index = 0; index * kPiece < std::ssize(tokens); ++index) {
    const Range piece = Piece(std::ssize(tokens), kPiece, index);
    RETURN_IF_ERROR(Run(tokens.subspan(piece.begin, piece.size())));
  }
  return logits_;
}

int32_t ChooseToken(std::span<const float> logits, double temperature, RandomStream& random) {
  const auto largest = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int32_t>(largest - logits.begin());
  std::vector<double> sums;
  sums.reserve(logits.size());
  double sum = 0;
  for (const float logit : logits) {
    const double below = (double{logit} - *largest) / temperature;
    sums.push_back(sum += below > -700 ? portable::Exp(below) : 0);
  }
  const auto chosen = std::ranges::upper_bound(sums, sum * random.Bits() * 0x1p-32);
  return static_cast<int32_t>(std::min(chosen, sums.end() - 1) - sums.begin());
}

}  // namespace lockstep::train

#include "data/pipeline/collator.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/random.h"

namespace lockstep::data {

Collator::Collator(const v1::DataSpec& spec, Split split, int64_t size, ops::Schema schema,
                   ops::Lengths longest)
    : shuffles_(split == Split::kTrain && spec.shuffle()),
      needs_feed_(split == Split::kTrain && spec.feed()),
      size_(size),
      schema_(std::move(schema)),
      longest_(longest) {}

int64_t Collator::IndexAt(const ShardRequest& request, int64_t place) const {
  return shuffles_ ? Shuffled(place, size_, request.info.seed, request.epoch) : place;
}

std::vector<int64_t> Collator::IndicesAt(const ShardRequest& request, Range places) const {
  std::vector<int64_t> indices;
  indices.reserve(places.size());
  for (int64_t place = places.begin; place < places.end; ++place)
    indices.push_back(IndexAt(request, place));
  return indices;
}

absl::StatusOr<std::string> Collator::Draw(const ShardRequest& request,
                                           const std::stop_token& stop) const {
  if (!feed_)
    return BadInput(
        "data.feed: this job's samples are drawn by the call of lockstep.fit that started it");
  v1::Draw draw;
  draw.set_epoch(request.epoch);
  const std::vector<int64_t> indices = IndicesAt(request, request.batch_places());
  draw.mutable_indices()->Assign(indices.begin(), indices.end());
  draw.set_begin(static_cast<int32_t>(request.info.position));
  draw.set_end(static_cast<int32_t>(request.info.position + request.places.size()));
  return feed_->Draw(std::move(draw), stop);
}

absl::StatusOr<ops::ByteCoding> Collator::LoadCoded(const ShardRequest& request,
                                                    const ops::MicrobatchLayout& layout,
                                                    const Target& target) const {
  RETURN_IF_ERROR(Load(request, layout, target));
  return ops::ByteCoding();
}

absl::StatusOr<int64_t> Collator::Fill(const ShardRequest& request, const Output& output) const {
  ASSIGN_OR_RETURN(const ops::HostMicrobatch microbatch, FillPinned(request, {}, output));
  return std::ssize(microbatch.bytes);
}

absl::StatusOr<ops::HostMicrobatch> Collator::FillPinned(const ShardRequest& request,
                                                         std::span<float> pinned,
                                                         const Output& output) const {
  ops::MicrobatchLayout layout = {schema_, {request.places.size()}};
  ops::Lengths& lengths = layout.shape.lengths;
  std::string drawn;
  if (needs_feed_) {
    ASSIGN_OR_RETURN(drawn, Draw(request, output.stop));
    std::memcpy(lengths.data(), drawn.data(), std::min(drawn.size(), sizeof lengths));
    // In double, since the lengths may be anything.
    double due = sizeof lengths;
    for (size_t i = 0; i < stored_fields(); ++i)
      due +=
          4 * static_cast<double>(layout.shape.samples) * static_cast<double>(layout.ElementsOf(i));
    const auto is_valid = [](int32_t length, int32_t longest) {
      return longest > 0 ? length > 0 : length == 0;
    };
    if (!std::ranges::equal(lengths, longest_, is_valid) ||
        due != static_cast<double>(drawn.size()))
      return BadInput("data.feed: sent samples that do not fit the job's fields");
  } else {
    lengths = LengthsOf(request);
  }
  const size_t floats = layout.bytes() / 4;
  const bool is_pinned = floats <= pinned.size();
  if (!is_pinned) output.memory.resize(std::max(output.memory.size(), floats));
  const std::span<float> memory = (is_pinned ? pinned : std::span(output.memory)).first(floats);
  std::memcpy(static_cast<void*>(&memory[ops::MicrobatchLayout::kInfoOffset / 4]), &request.info,
              sizeof request.info);
  std::memcpy(&memory[ops::MicrobatchLayout::kLengthsOffset / 4], lengths.data(), sizeof lengths);
  for (size_t i = 0, next = sizeof lengths; needs_feed_ && i < stored_fields(); ++i) {
    const size_t bytes = 4 * layout.shape.samples * layout.ElementsOf(i);
    std::memcpy(memory.data() + layout.OffsetOf(i) / 4,
                drawn.data() + std::exchange(next, next + bytes), bytes);
  }
  const Target target = {memory, output.scratch};
  ops::ByteCoding coding;
  if (!needs_feed_ && is_pinned) {
    ASSIGN_OR_RETURN(coding, LoadCoded(request, layout, target));
  } else if (!needs_feed_) {
    RETURN_IF_ERROR(Load(request, layout, target));
  }
  RETURN_IF_ERROR(Finish(request, layout, target));
  if (coding.elements > 0) {
    // Closes the gap, so that one copy takes all of it.
    std::ranges::copy(memory.subspan((coding.offset + coding.plain_bytes()) / 4),
                      memory.begin() + (coding.offset + coding.coded_bytes()) / 4);
  }
  return ops::HostMicrobatch{std::as_bytes(memory).first(layout.bytes() - coding.saved_bytes()),
                             coding};
}

std::set<int64_t> Collator::skipped() const {
  const std::scoped_lock lock(mutex_);
  return skipped_;
}

bool Collator::HasSkipped(int64_t index) const {
  const std::scoped_lock lock(mutex_);
  return skipped_.contains(index);
}

void Collator::AddSkipped(int64_t index) const {
  const std::scoped_lock lock(mutex_);
  skipped_.insert(index);
}

}  // namespace lockstep::data

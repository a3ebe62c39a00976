#include "model/state_layout.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "model/patterns.h"

namespace lockstep::model {

StateLayout::StateLayout(std::vector<StateTensor> tensors, int64_t metrics,
                         const ops::Precision& precision, bool chains)
    : tensors_(std::move(tensors)), metrics_(metrics), chains_(chains), precision_(precision) {
  // No worker may have all of a chain's sum, so no block of its norm lies in two tensors.
  const int64_t alignment = chains ? ops::kNormBlock : ops::kAlignment / 4;
  int64_t offset = 0;
  const auto place = [&](bool (*belongs)(const StateTensor&)) {
    const int64_t start = offset;
    for (StateTensor& tensor : tensors_) {
      if (!belongs(tensor)) continue;
      tensor.offset = offset;
      offset += tensor.room = RoundUp(ops::Elements(tensor.shape), alignment);
    }
    return offset - start;
  };
  place([](const StateTensor& it) { return it.trained && !it.packed; });
  segments_.packed = place([](const StateTensor& it) { return it.packed; });
  segments_.parameters = offset;
  segments_.statistics = place([](const StateTensor& it) { return !it.trained && !it.frozen; });
  segments_.metrics = metrics + (precision_.scales_loss ? ops::kLossScalerWords : 0);
  offset += kMetricsRoom;
  place([](const StateTensor& it) { return it.frozen && !it.in_base; });
  saved_floats_ = offset;
  place([](const StateTensor& it) { return it.in_base; });
  state_floats_ = offset;
}

absl::Status StateLayout::FormRuns(const v1::OptimizerSpec& optimizer) {
  RETURN_IF_ERROR(At("optimizer.no_decay", CheckPatterns(optimizer.no_decay(), tensors_)));
  for (int i = 0; i < optimizer.groups_size(); ++i) {
    RETURN_IF_ERROR(At(absl::StrCat("optimizer.groups.", i, ".match"),
                       CheckPatterns(optimizer.groups(i).match(), tensors_)));
  }
  updates_whole_tensors_ = optimizer.kind() == "lamb" || optimizer.kind() == "muon";
  std::vector<StateTensor> in_order = tensors_;
  std::ranges::sort(in_order, {}, &StateTensor::offset);
  for (const StateTensor& tensor : in_order) {
    if (!tensor.trained) continue;
    ops::ParameterRun run = {segments_.parameters, 1, optimizer.weight_decay()};
    for (const v1::ParameterGroup& group : optimizer.groups()) {
      if (!Matches(group.match(), tensor)) continue;
      if (group.has_lr()) run.rate_factor = group.lr() == 0 ? 0 : group.lr() / optimizer.lr();
      if (group.has_weight_decay()) run.weight_decay = group.weight_decay();
    }
    if (Matches(optimizer.no_decay(), tensor)) run.weight_decay = 0;
    if (optimizer.kind() == "muon" && tensor.rows > 0)
      run.matrix = {tensor.rows, ops::Elements(tensor.shape) / tensor.rows};
    if (!runs_.empty()) {
      ops::ParameterRun& last = runs_.back();
      // LAMB scales the step of each tensor on its own, and Muon that of each matrix.
      if (optimizer.kind() != "lamb" && last.matrix.first + run.matrix.first == 0 &&
          last.rate_factor == run.rate_factor && last.weight_decay == run.weight_decay)
        continue;
      last.end = tensor.offset;
    }
    runs_.push_back(run);
  }
  return absl::OkStatus();
}

ops::FlatLayout StateLayout::state_layout() const {
  return {saved_floats_, segments_.packed_range(), precision_.packing.weights,
          precision_.fp8_copy && segments_.packed > 0};
}

int64_t StateLayout::parameter_count() const {
  int64_t count = 0;
  for (const StateTensor& tensor : tensors_) {
    if (tensor.trained) count += ops::Elements(tensor.shape);
  }
  return count;
}

std::vector<Range> StateLayout::Buckets() const {
  const int64_t smallest = std::max<int64_t>(32 << 10, segments_.size() / 16);
  std::vector<Range> buckets;
  if (segments_.packed > 0) {
    for (const auto& section : ops::ContributionLayout(segments_).Sections({0, segments_.size()})) {
      buckets.insert(buckets.begin(), section.floats);
    }
    return buckets;
  }
  int64_t end = segments_.size();
  for (const StateTensor& tensor : std::views::reverse(tensors_)) {
    if (!tensor.trained || (tensor.offset > 0 && end - tensor.offset < smallest)) continue;
    buckets.push_back({tensor.offset, end});
    end = tensor.offset;
  }
  return buckets;
}

std::vector<std::vector<Range>> StateLayout::ResultGroups() const {
  constexpr int64_t kSmallestGroup = 4 << 20;
  std::vector<const StateTensor*> order;
  for (const StateTensor& tensor : tensors_) {
    if (!tensor.frozen) order.push_back(&tensor);
  }
  std::ranges::stable_sort(order, std::greater(), &StateTensor::first_read);
  std::vector<std::vector<Range>> groups = {{{metrics_offset(), scaler_offset()}}};
  int64_t floats = 0;
  for (const StateTensor* tensor : order) {
    const int64_t size = ops::Elements(tensor->shape);
    if (floats >= kSmallestGroup) {
      groups.emplace_back();
      floats = 0;
    }
    groups.back().push_back({tensor->offset, tensor->offset + size});
    floats += size;
  }
  return groups;
}

ops::Partition StateLayout::PartitionAmong(int64_t workers) const {
  std::vector<Range> blocks;
  for (const StateTensor& tensor : tensors_) {
    if (!tensor.trained) continue;
    for (const Range piece :
         updates_whole_tensors_ ? std::vector<Range>{{0, tensor.room}} : tensor.Pieces())
      blocks.push_back({tensor.offset + piece.begin, tensor.offset + piece.end});
  }
  std::ranges::sort(blocks, {}, &Range::begin);
  return {blocks, static_cast<int>(workers)};
}

}  // namespace lockstep::model

#include "train/execute/shard_source.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "train/execute/gather.h"

namespace lockstep::train {

using FirstPass = model::Program::FirstPass;

absl::StatusOr<BatchShape> ShardSource::Begin(int64_t samples, ShardSet shards,
                                              data::Loader& loader, const Peers& peers,
                                              const std::stop_token& stop) {
  loader_ = &loader;
  stop_ = stop;
  BatchShape batch = {samples, setup_.train_collator->longest()};
  if (shards.count > 0 && batch.lengths != ops::Lengths()) {
    ASSIGN_OR_RETURN(batch.lengths, loader.PeekLengths(stop));
  }
  RETURN_IF_ERROR(lanes_.Prepare(mode_, batch));
  RETURN_IF_ERROR(lanes_.PackWeights());
  if (!setup_.program.task().HasFirstPass(mode_)) return batch;

  second_pass_ = {0, shards.count};
  std::vector<double> found;
  for (int64_t done = 0; done < shards.count; done += lanes_.count()) {
    // Workers that take turns have one lane.
    const Range wave = {shards[done], shards[done] + std::min(shards.count - done, lanes_.count())};
    RETURN_IF_ERROR(Load(wave.size()));
    for (int64_t lane = 0; lane < wave.size(); ++lane)
      RETURN_IF_ERROR(lanes_.Keep(lane, done + lane));
    RETURN_IF_ERROR(RunWave(batch, wave, found));
  }
  ASSIGN_OR_RETURN(const auto all, GatherLists(found, peers.rank_info, peers.channel));
  RETURN_IF_ERROR(shards.count > 0 ? Join(batch, all, peers.rank_info.takes_turns)
                                   : absl::OkStatus());
  return batch;
}

absl::Status ShardSource::Load(int64_t lanes) {
  if (loader_->staged()) return lanes_.Deliver(*loader_, lanes, stop_);
  for (int64_t lane = 0; lane < lanes; ++lane) {
    ASSIGN_OR_RETURN(const std::span<const std::byte> microbatch, loader_->Next(stop_));
    RETURN_IF_ERROR(lanes_.Upload(microbatch, lane));
  }
  return absl::OkStatus();
}

absl::Status ShardSource::RunWave(const BatchShape& batch, Range shards,
                                  std::vector<double>& found) {
  const int64_t shard_size = setup_.batch_schedule.shard_size();
  const auto plan = [&](int64_t shard) -> auto& {
    return lanes_.PlanOf(mode_, batch, shard, /*first_pass=*/true);
  };
  int64_t bytes = lane_bytes_;
  for (const int64_t shard : {shards.begin, shards.end - 1}) {
    const int64_t rows = Piece(batch.samples, shard_size, shard).size() * plan(shard).row_width;
    bytes = std::max(bytes,
                     FirstPass::RowsOffset(plan(shard).sums) + RoundUp(4 * rows, ops::kAlignment));
  }
  if (version_ != lanes_.version() || bytes > lane_bytes_) {
    version_ = lanes_.version();
    recordings_.clear();
    ASSIGN_OR_RETURN(results_, lanes_.backend().Allocate(lanes_.count() * bytes));
    lane_bytes_ = bytes;
  }
  auto& recording = recordings_[{batch, shards.size(), shards.end * shard_size >= batch.samples}];
  if (!recording) {
    ops::Stage stage;
    for (int64_t lane = 0; lane < shards.size(); ++lane)
      stage.push_back(
          lanes_.Bind(plan(shards.begin + lane), lane, results_->address() + lane * bytes));
    ASSIGN_OR_RETURN(recording, lanes_.backend().Record({std::move(stage)}));
  }
  RETURN_IF_ERROR(recording->ReplayOrTrace());
  std::vector<float> results(shards.size() * bytes / 4);
  RETURN_IF_ERROR(lanes_.backend().Download(results_->address(), ops::WritableBytesOf(results)));
  for (int64_t shard = shards.begin; shard < shards.end; ++shard) {
    const float* sums = results.data() + (shard - shards.begin) * bytes / 4;
    const float* rows = sums + FirstPass::RowsOffset(plan(shard).sums) / 4;
    found.insert(found.end(), sums, sums + plan(shard).sums);
    found.insert(found.end(), rows,
                 rows + Piece(batch.samples, shard_size, shard).size() * plan(shard).row_width);
  }
  return absl::OkStatus();
}

absl::Status ShardSource::Join(const BatchShape& batch,
                               const std::vector<std::vector<double>>& found, bool in_turns) {
  const int64_t shard_size = setup_.batch_schedule.shard_size();
  const Lanes::Compiled& plan = lanes_.PlanOf(mode_, batch, 0, /*first_pass=*/true);
  const int64_t shards = CeilDiv(batch.samples, shard_size);
  const auto mismatch = [] { return BadInput("model.program: its shards do not fit together"); };
  if (std::ranges::distance(found | std::views::join) !=
      shards * plan.sums + batch.samples * plan.row_width)
    return mismatch();
  // Doubles keep counts exact.
  std::vector<double> sums(plan.sums);
  std::vector<float> joined(FirstPass::RowsOffset(plan.sums) / 4);
  std::vector<std::span<const double>> left(found.begin(), found.end());
  for (int64_t shard = 0, worker = 0; shard < shards; ++shard) {
    if (in_turns) worker = shard % std::ssize(left);
    while (!in_turns && left[worker].empty() && worker + 1 < std::ssize(left)) ++worker;
    const int64_t size =
        plan.sums + Piece(batch.samples, shard_size, shard).size() * plan.row_width;
    if (std::ssize(left[worker]) < size) return mismatch();
    const std::span own = std::exchange(left[worker], left[worker].subspan(size)).first(size);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += own[i];
    for (const double value : own.subspan(sums.size())) joined.push_back(static_cast<float>(value));
  }
  std::ranges::transform(sums, joined.begin(), [](double sum) { return static_cast<float>(sum); });
  return lanes_.UploadBatch(ops::BytesOf(joined));
}

absl::Status ShardSource::Fill(int64_t lanes) {
  if (second_pass_.size() == 0) return Load(lanes);
  for (int64_t lane = 0; lane < lanes; ++lane)
    RETURN_IF_ERROR(lanes_.Restore(second_pass_.begin++, lane));
  return absl::OkStatus();
}

}  // namespace lockstep::train

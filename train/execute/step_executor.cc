#include "train/execute/step_executor.h"

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "job/recipe.h"
#include "ops/optim/flat_norm.h"

namespace lockstep::train {

absl::Status StepExecutor::AssignRank(const RankInfo& rank_info, sync::Exchange* exchange) {
  exchange_ = exchange;
  peers_ = {rank_info, exchange};
  peers_.rank_info.takes_turns = setup_.program.chains();
  overlaps_ = Environment("LOCKSTEP_OVERLAP") != "0";
  loader_.reset();
  step_queue_.clear();
  ASSIGN_OR_RETURN(loader_, lanes_.NewLoader(*setup_.train_collator,
                                             peers_.rank_info.TrainRequests(setup_, step_queue_)));
  // A device may still be running the old recordings.
  RETURN_IF_ERROR(lanes_.backend().Finish());
  schedules_.clear();
  addresses_.clear();
  if (exchange != nullptr && exchange->PlaceOfSum(0)) buffers_.clear();
  const job::BatchSchedule& batch_schedule = setup_.batch_schedule;
  for (const int64_t samples :
       {batch_schedule.Batch(0).size(), batch_schedule.SmallestBatch().size()}) {
    own_shards_[samples] =
        peers_.rank_info.OwnShards(CeilDiv(samples, batch_schedule.shard_size()));
    if (chain_) continue;
    const BatchShape batch = {samples, setup_.train_collator->longest()};
    RETURN_IF_ERROR(lanes_.Prepare(model::Mode::kTrain, batch));
    ASSIGN_OR_RETURN(latest_, ScheduleFor(batch));
  }
  return chain_ ? chain_->SetPeers(rank_info, exchange) : absl::OkStatus();
}

absl::StatusOr<const StepExecutor::StepSchedule*> StepExecutor::ScheduleFor(
    const BatchShape& batch) {
  if (version_ != lanes_.version()) schedules_.clear();
  version_ = lanes_.version();
  if (!schedules_.contains(batch)) {
    ASSIGN_OR_RETURN(StepSchedule schedule, Record(batch));
    schedules_.emplace(batch, std::move(schedule));
  }
  return &schedules_.at(batch);
}

void StepExecutor::Expect(Range steps) {
  if (loader_ && steps.size() > 0) loader_->Extend([&] { step_queue_.push_back(steps); });
}

absl::StatusOr<int> StepExecutor::FreeBuffer(const std::vector<ops::PartialSum>& sums) {
  int buffer = 0;
  while (std::ranges::count(sums, buffer, &ops::PartialSum::buffer) > 0) ++buffer;
  if (buffer < std::ssize(addresses_)) return buffer;
  const auto shared = exchange_ != nullptr ? exchange_->PlaceOfSum(buffer) : std::nullopt;
  if (!shared && buffer == std::ssize(buffers_)) {
    ASSIGN_OR_RETURN(auto fresh, lanes_.backend().Allocate(setup_.program.segments().size() * 4));
    buffers_.push_back(std::move(fresh));
  }
  addresses_.push_back(shared ? *shared : buffers_[buffer]->address());
  return buffer;
}

absl::Status StepExecutor::VisitShardResults(
    const Lanes::Compiled& plan,
    absl::FunctionRef<absl::Status(const ops::FlatBuffer&, Range)> visit) {
  if (chain_) {
    return chain_->ForEachGroup(plan, [&](ChainRunner::Parts parts) -> absl::Status {
      for (const auto [floats, values] : parts)
        RETURN_IF_ERROR(visit({values}, {0, floats.size()}));
      return absl::OkStatus();
    });
  }
  ASSIGN_OR_RETURN(const int buffer, FreeBuffer({}));
  ASSIGN_OR_RETURN(const auto recording,
                   lanes_.backend().Record({{lanes_.Bind(plan, 0, addresses_[buffer])}}));
  RETURN_IF_ERROR(recording->Replay());
  const ops::FlatBuffer result = {addresses_[buffer],
                                  ops::ContributionLayout(setup_.program.segments())};
  for (const model::StateTensor& tensor : setup_.program.tensors()) {
    if (tensor.frozen) continue;
    RETURN_IF_ERROR(visit(result, {tensor.offset, tensor.offset + ops::Elements(tensor.shape)}));
  }
  return absl::OkStatus();
}

absl::Status StepExecutor::AppendAdditions(Range floats, int64_t leaves,
                                           std::vector<ops::PartialSum>& sums,
                                           ops::Program& program) {
  if (!adders_.contains(floats.size())) {
    ASSIGN_OR_RETURN(auto adder, ops::TreeAdder::Create(lanes_.backend(), floats.size()));
    adders_.emplace(floats.size(), std::move(adder));
  }
  std::vector<ops::Address> parts = addresses_;
  for (ops::Address& part : parts) part = part + floats.begin * 4;
  adders_.at(floats.size()).Append(leaves, sums, parts, 1, program);
  return absl::OkStatus();
}

absl::Status StepExecutor::RecordWave(int64_t lanes, ops::Program program, Range bucket,
                                      StepSchedule& schedule) {
  Wave& wave = schedule.waves.emplace_back(lanes, nullptr, bucket);
  if (program.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(wave.recording, lanes_.backend().Record(std::move(program)));
  return absl::OkStatus();
}

absl::Status StepExecutor::RecordInBuckets(const ops::Stage& stage,
                                           const std::vector<const graph::Plan*>& plans,
                                           int64_t leaves, std::vector<ops::PartialSum>& sums,
                                           StepSchedule& schedule) {
  const std::vector<ops::PartialSum> unmerged = sums;
  std::vector<int64_t> launched(stage.size());
  int64_t new_microbatches = std::ssize(stage);
  for (const Range bucket : setup_.program.Buckets()) {
    ops::Stage part;
    for (size_t lane = 0; lane < stage.size(); ++lane) {
      const int64_t until = plans[lane]->LaunchesUntil(bucket.begin * 4);
      const int64_t from = std::exchange(launched[lane], until);
      if (until > from) part.emplace_back(stage[lane].begin() + from, stage[lane].begin() + until);
    }
    ops::Program program;
    if (!part.empty()) program.push_back(std::move(part));
    sums = unmerged;
    RETURN_IF_ERROR(AppendAdditions(bucket, leaves, sums, program));
    RETURN_IF_ERROR(
        RecordWave(std::exchange(new_microbatches, 0), std::move(program), bucket, schedule));
  }
  return absl::OkStatus();
}

absl::Status StepExecutor::RecordPacked(Range shard_range, const BatchShape& batch,
                                        StepSchedule& schedule) {
  ops::Backend& backend = lanes_.backend();
  const ops::FlatLayout layout = ops::ContributionLayout(setup_.program.segments());
  const bool direct =
      exchange_ == nullptr && shard_range.size() <= 2 && !optimizer_.rule().needs_norm();
  while (std::ssize(contributions_) <
         (direct ? shard_range.size() : std::min(lanes_.count(), shard_range.size()))) {
    ASSIGN_OR_RETURN(contributions_.emplace_back(), backend.Allocate(layout.bytes()));
  }
  if (!direct && shard_range.size() > 0) {
    ASSIGN_OR_RETURN(const int buffer, FreeBuffer({}));
    schedule.sums = {addresses_[buffer]};
  }
  if (!accumulator_) {
    ASSIGN_OR_RETURN(accumulator_, ops::Accumulator::Create(backend, setup_.program.segments()));
  }

  std::vector<ops::Address> parts;
  for (int64_t first = 0; first < shard_range.size(); first += lanes_.count()) {
    const int64_t width = std::min(lanes_.count(), shard_range.size() - first);
    ops::Program program = {{}, {{}}};
    for (int64_t lane = 0; lane < width; ++lane) {
      const ops::Address result = contributions_[direct ? first + lane : lane]->address();
      program[0].push_back(
          lanes_.Bind(lanes_.PlanOf(model::Mode::kTrain, batch, shard_range.begin + first + lane),
                      lane, result));
      if (direct) {
        parts.push_back(result);
        schedule.gradient.push_back({result, layout});
      } else {
        accumulator_->Append(result, schedule.sums[0], first + lane == 0, program[1][0]);
      }
    }
    if (exchange_ == nullptr && first + width == shard_range.size()) {
      if (direct) {
        optimizer_.AppendUpdate(parts, program, /*contributions=*/true);
      } else {
        schedule.gradient = {{optimizer_.Append(1, {{{0, 1}, 0}}, schedule.sums, program)[0]}};
      }
    }
    RETURN_IF_ERROR(RecordWave(width, std::move(program), {}, schedule));
  }
  if (exchange_ == nullptr) return absl::OkStatus();
  for (const Range bucket : setup_.program.Buckets())
    RETURN_IF_ERROR(RecordWave(0, {}, bucket, schedule));
  return absl::OkStatus();
}

absl::StatusOr<StepExecutor::StepSchedule> StepExecutor::Record(const BatchShape& batch) {
  const RankInfo& rank_info = peers_.rank_info;
  const int64_t samples = batch.samples;
  const int64_t shard_size = setup_.batch_schedule.shard_size();
  const int64_t shards = CeilDiv(samples, shard_size);
  StepSchedule schedule = {.shard_ranges = rank_info.ShardRanges(shards)};
  const Range shard_range = schedule.shard_ranges[rank_info.rank];
  schedule.shards = shard_range.size();
  // Without the guarantee, a shard range is a tree of its own, and then one leaf of the step's.
  Range tree = {0, shards};
  if (!job::WhyNotReproducible(setup_.spec).empty()) {
    tree = shard_range;
    schedule.shard_ranges =
        ops::AssignShards(std::min(shards, rank_info.workers), rank_info.workers);
  }
  schedule.own_shards = schedule.shard_ranges[rank_info.rank];
  if (setup_.program.segments().packed > 0) {
    RETURN_IF_ERROR(RecordPacked(shard_range, batch, schedule));
    return schedule;
  }

  std::vector<ops::PartialSum> sums;
  int64_t shard = shard_range.begin;
  do {
    const int64_t width = std::min(lanes_.count(), shard_range.end - shard);
    ops::Program program(1);
    std::vector<const graph::Plan*> plans;
    for (int64_t lane = 0; lane < width; ++lane, ++shard) {
      ASSIGN_OR_RETURN(const int buffer, FreeBuffer(sums));
      sums.push_back({{shard - tree.begin, shard - tree.begin + 1}, buffer});
      const Lanes::Compiled& compiled = lanes_.PlanOf(model::Mode::kTrain, batch, shard);
      plans.push_back(&compiled.plan);
      program[0].push_back(lanes_.Bind(compiled, lane, addresses_[buffer]));
    }
    if (shard < shard_range.end) {
      RETURN_IF_ERROR(
          AppendAdditions({0, setup_.program.segments().size()}, tree.size(), sums, program));
    } else if (exchange_ == nullptr) {
      for (const ops::Address part : optimizer_.Append(shards, sums, addresses_, program)) {
        schedule.gradient.push_back({part});
      }
    } else {
      RETURN_IF_ERROR(RecordInBuckets(program[0], plans, tree.size(), sums, schedule));
      break;
    }
    RETURN_IF_ERROR(RecordWave(width, std::move(program), {}, schedule));
  } while (shard < shard_range.end);
  for (const ops::PartialSum& sum : sums) schedule.sums.push_back(addresses_[sum.buffer]);
  return schedule;
}

absl::Status StepExecutor::Step(int64_t step, const std::stop_token& stop) {
  const job::BatchSchedule& batch_schedule = setup_.batch_schedule;
  if (!loader_) return absl::InternalError("the worker has no rank yet");
  Tracer::OfProcess().SetStep(step);
  const int64_t samples = batch_schedule.Batch(step).size();
  const ShardSet own = own_shards_.at(samples);
  samples_ = own.count == 0
                 ? 0
                 : (own.count - 1) * batch_schedule.shard_size() +
                       Piece(samples, batch_schedule.shard_size(), own[own.count - 1]).size();
  ASSIGN_OR_RETURN(const BatchShape batch, source_.Begin(samples, own, *loader_, peers_, stop));
  const double learning_rate = setup_.LearningRate(step);
  if (chain_) {
    RETURN_IF_ERROR(exchange_ == nullptr
                        ? optimizer_.Prepare(learning_rate, step - batch_schedule.first_step())
                        : exchange_->Begin({step, learning_rate,
                                            CeilDiv(samples, batch_schedule.shard_size())}));
    return chain_->Step(batch, source_, stop);
  }
  ASSIGN_OR_RETURN(latest_, ScheduleFor(batch));
  const StepSchedule& schedule = *latest_;
  RETURN_IF_ERROR(
      exchange_ == nullptr
          ? optimizer_.Prepare(learning_rate, step - batch_schedule.first_step())
          : exchange_->Begin({step, learning_rate, schedule.shard_ranges.back().end,
                              schedule.shard_ranges, schedule.own_shards, schedule.sums}));
  const auto offer = [&](const Wave& wave) {
    const bool due = exchange_ != nullptr && wave.bucket.size() > 0;
    return due ? exchange_->Offer(wave.bucket) : absl::OkStatus();
  };
  const Instant start = Now();
  for (const Wave& wave : schedule.waves) {
    if (stop.stop_requested()) return absl::AbortedError("the generation is over");
    if (wave.recording) {
      RETURN_IF_ERROR(source_.Fill(wave.lanes));
      RETURN_IF_ERROR(wave.recording->ReplayOrTrace());
    }
    if (overlaps_) {
      RETURN_IF_ERROR(offer(wave));
    }
  }
  if (!overlaps_) {
    for (const Wave& wave : schedule.waves) RETURN_IF_ERROR(offer(wave));
  }
  if (exchange_ == nullptr) return absl::OkStatus();
  if (exchange_->waits_for_device()) UpdateShardTime(schedule.shards, Now() - start);
  return exchange_->Finish();
}

int64_t StepExecutor::sum_bytes() const {
  const ops::StateSegments& segments = setup_.program.segments();
  if (const ops::OptimizerSlice* slice = optimizer_.slice(); chain_)
    return 4 * (slice != nullptr ? slice->partition.SliceFloats(slice->owner) : segments.size());
  return std::max(std::ssize(buffers_), std::ssize(addresses_)) * segments.size() * 4 +
         std::ssize(contributions_) * ops::ContributionLayout(segments).bytes();
}

absl::StatusOr<double> StepExecutor::GradientNorm() const {
  if (exchange_ != nullptr) return exchange_->GradientNorm();
  return ops::NormOf(
      lanes_.backend(),
      chain_ ? std::vector{ops::FlatBuffer{chain_->sum()->address()}} : latest_->gradient,
      setup_.program.segments().parameters);
}

void StepExecutor::UpdateShardTime(int64_t shards, Duration duration) {
  window_ += duration;
  window_shards_ += shards;
  if (window_ < std::chrono::milliseconds(200) || window_shards_ == 0) return;
  const double latest =
      Seconds(std::exchange(window_, {})) / static_cast<double>(std::exchange(window_shards_, 0));
  shard_seconds_ +=
      (latest - shard_seconds_) / static_cast<double>(std::min<int64_t>(++windows_, 4));
}

}  // namespace lockstep::train

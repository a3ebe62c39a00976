#include "train/stepper.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/file.h"
#include "job/recipe.h"
#include "job/schedule.h"
#include "ops/norm.h"

namespace lockstep::train {

absl::Status Stepper::TakeSeat(const Seat& seat, sync::Exchange* exchange) {
  exchange_ = exchange;
  overlaps_ = Environment("LOCKSTEP_OVERLAP") != "0";
  loader_.reset();
  agenda_.clear();
  loader_.emplace(
      *setup_.train_packer, seat.TrainRequests(setup_, agenda_),
      data::Loader::Options{lanes_.largest_shard(), setup_.spec.data().threads(), lanes_.count()});
  // A device may still be running the old recordings.
  RETURN_IF_ERROR(lanes_.backend().Finish());
  routines_.clear();
  const job::Timetable& table = setup_.timetable;
  for (const int64_t samples : {table.Batch(0).size(), table.SmallestBatch().size()}) {
    if (routines_.contains(samples)) continue;
    ASSIGN_OR_RETURN(routines_[samples], Record(seat, samples));
  }
  return absl::OkStatus();
}

void Stepper::Expect(Range steps) {
  if (loader_ && steps.size() > 0) loader_->Extend([&] { agenda_.push_back(steps); });
}

absl::StatusOr<int> Stepper::FreeBuffer(const std::vector<ops::PartialSum>& sums) {
  int buffer = 0;
  while (std::ranges::count(sums, buffer, &ops::PartialSum::buffer) > 0) ++buffer;
  if (buffer == std::ssize(buffers_)) {
    ASSIGN_OR_RETURN(auto fresh, lanes_.backend().Allocate(setup_.model.segments().size() * 4));
    addresses_.push_back(buffers_.emplace_back(std::move(fresh))->address());
  }
  return buffer;
}

absl::Status Stepper::AppendAdditions(Range floats, int64_t leaves,
                                      std::vector<ops::PartialSum>& sums, ops::Program& program) {
  if (!adders_.contains(floats.size())) {
    ASSIGN_OR_RETURN(auto adder, ops::TreeAdder::Create(lanes_.backend(), floats.size()));
    adders_.emplace(floats.size(), std::move(adder));
  }
  std::vector<ops::Address> parts = addresses_;
  for (ops::Address& part : parts) part = part + floats.begin * 4;
  adders_.at(floats.size()).Append(leaves, sums, parts, 1, program);
  return absl::OkStatus();
}

absl::Status Stepper::RecordWave(int64_t lanes, ops::Program program, Range bucket,
                                 Routine& routine) {
  Wave& wave = routine.waves.emplace_back(lanes, nullptr, bucket);
  if (program.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(wave.recording, lanes_.backend().Record(std::move(program)));
  return absl::OkStatus();
}

absl::Status Stepper::RecordInBuckets(const ops::Stage& stage, const std::vector<int64_t>& samples,
                                      int64_t leaves, std::vector<ops::PartialSum>& sums,
                                      Routine& routine) {
  const std::vector<ops::PartialSum> unmerged = sums;
  std::vector<int64_t> launched(stage.size());
  int64_t new_packets = std::ssize(stage);
  for (const Range bucket : setup_.model.Buckets()) {
    ops::Stage part;
    for (size_t lane = 0; lane < stage.size(); ++lane) {
      const int64_t until = lanes_.LaunchesUntil(samples[lane], bucket.begin * 4);
      const int64_t from = std::exchange(launched[lane], until);
      if (until > from) part.emplace_back(stage[lane].begin() + from, stage[lane].begin() + until);
    }
    ops::Program program;
    if (!part.empty()) program.push_back(std::move(part));
    sums = unmerged;
    RETURN_IF_ERROR(AppendAdditions(bucket, leaves, sums, program));
    RETURN_IF_ERROR(RecordWave(std::exchange(new_packets, 0), std::move(program), bucket, routine));
  }
  return absl::OkStatus();
}

absl::Status Stepper::RecordPacked(Range hand, int64_t samples, Routine& routine) {
  ops::Backend& backend = lanes_.backend();
  const ops::RowLayout layout = ops::ContributionLayout(setup_.model.segments());
  const bool direct = exchange_ == nullptr && hand.size() <= 2 && !optimizer_.rule().needs_norm();
  while (std::ssize(contributions_) <
         (direct ? hand.size() : std::min(lanes_.count(), hand.size()))) {
    ASSIGN_OR_RETURN(contributions_.emplace_back(), backend.Allocate(layout.bytes()));
  }
  if (!direct && hand.size() > 0) {
    ASSIGN_OR_RETURN(const int buffer, FreeBuffer({}));
    routine.sums = {addresses_[buffer]};
  }
  if (!accumulator_) {
    ASSIGN_OR_RETURN(accumulator_, ops::Accumulator::Create(backend, setup_.model.segments()));
  }

  std::vector<ops::Address> parts;
  for (int64_t first = 0; first < hand.size(); first += lanes_.count()) {
    const int64_t width = std::min(lanes_.count(), hand.size() - first);
    ops::Program program = {{}, {{}}};
    for (int64_t lane = 0; lane < width; ++lane) {
      const ops::Address result = contributions_[direct ? first + lane : lane]->address();
      const int64_t size =
          Piece(samples, setup_.timetable.shard_size(), hand.begin + first + lane).size();
      program[0].push_back(lanes_.Bind(model::Mode::kTrain, size, lane, result));
      if (direct) {
        parts.push_back(result);
        routine.gradient.push_back({result, layout});
      } else {
        accumulator_->Append(result, routine.sums[0], first + lane == 0, program[1][0]);
      }
    }
    if (exchange_ == nullptr && first + width == hand.size()) {
      if (direct) {
        optimizer_.AppendUpdate(parts, program, /*contributions=*/true);
      } else {
        routine.gradient = {{optimizer_.Append(1, {{{0, 1}, 0}}, routine.sums, program)[0]}};
      }
    }
    RETURN_IF_ERROR(RecordWave(width, std::move(program), {}, routine));
  }
  if (exchange_ == nullptr) return absl::OkStatus();
  for (const Range bucket : setup_.model.Buckets())
    RETURN_IF_ERROR(RecordWave(0, {}, bucket, routine));
  return absl::OkStatus();
}

absl::StatusOr<Stepper::Routine> Stepper::Record(const Seat& seat, int64_t samples) {
  const int64_t shard_size = setup_.timetable.shard_size();
  const int64_t shards = CeilDiv(samples, shard_size);
  Routine routine = {.hands = seat.Hands(shards)};
  const Range hand = routine.hands[seat.rank];
  routine.shards = hand.size();
  routine.samples = Overlap({hand.begin * shard_size, hand.end * shard_size}, {0, samples}).size();
  // Without the guarantee, a hand is a tree of its own, and then one leaf of the step's.
  Range tree = {0, shards};
  if (!job::WhyNotReproducible(setup_.spec).empty()) {
    tree = hand;
    routine.hands = ops::Deal(std::min(shards, seat.workers), seat.workers);
  }
  routine.own_hand = routine.hands[seat.rank];
  if (setup_.model.segments().packed > 0) {
    RETURN_IF_ERROR(RecordPacked(hand, samples, routine));
    return routine;
  }

  std::vector<ops::PartialSum> sums;
  int64_t shard = hand.begin;
  do {
    const int64_t width = std::min(lanes_.count(), hand.end - shard);
    ops::Program program(1);
    std::vector<int64_t> sizes;
    for (int64_t lane = 0; lane < width; ++lane, ++shard) {
      ASSIGN_OR_RETURN(const int buffer, FreeBuffer(sums));
      sums.push_back({{shard - tree.begin, shard - tree.begin + 1}, buffer});
      sizes.push_back(Piece(samples, shard_size, shard).size());
      program[0].push_back(
          lanes_.Bind(model::Mode::kTrain, sizes.back(), lane, addresses_[buffer]));
    }
    if (shard < hand.end) {
      RETURN_IF_ERROR(
          AppendAdditions({0, setup_.model.segments().size()}, tree.size(), sums, program));
    } else if (exchange_ == nullptr) {
      for (const ops::Address part : optimizer_.Append(shards, sums, addresses_, program)) {
        routine.gradient.push_back({part});
      }
    } else {
      RETURN_IF_ERROR(RecordInBuckets(program[0], sizes, tree.size(), sums, routine));
      break;
    }
    RETURN_IF_ERROR(RecordWave(width, std::move(program), {}, routine));
  } while (shard < hand.end);
  for (const ops::PartialSum& sum : sums) routine.sums.push_back(addresses_[sum.buffer]);
  return routine;
}

absl::Status Stepper::Step(int64_t step, const std::stop_token& stop) {
  const job::Timetable& table = setup_.timetable;
  const Routine& routine = RoutineOf(step);
  Tracer::OfProcess().SetStep(step);
  const double learning_rate = job::LearningRate(setup_.spec, step, table.steps_per_epoch());
  RETURN_IF_ERROR(exchange_ == nullptr
                      ? optimizer_.Prepare(learning_rate, step - table.first_step())
                      : exchange_->Begin({step, learning_rate, routine.hands.back().end,
                                          routine.hands, routine.own_hand, routine.sums}));
  const auto offer = [&](const Wave& wave) {
    const bool due = exchange_ != nullptr && wave.bucket.size() > 0;
    return due ? exchange_->Offer(wave.bucket) : absl::OkStatus();
  };
  const Instant start = Now();
  for (const Wave& wave : routine.waves) {
    if (stop.stop_requested()) return absl::AbortedError("the generation is over");
    if (wave.recording && loader_) {
      RETURN_IF_ERROR(lanes_.Fill(*loader_, wave.lanes));
      RETURN_IF_ERROR(wave.recording->ReplayOrTrace());
    }
    if (overlaps_) {
      RETURN_IF_ERROR(offer(wave));
    }
  }
  if (!overlaps_) {
    for (const Wave& wave : routine.waves) RETURN_IF_ERROR(offer(wave));
  }
  if (exchange_ == nullptr) return absl::OkStatus();
  if (exchange_->waits_for_device()) Time(routine.shards, Now() - start);
  return exchange_->Finish();
}

int64_t Stepper::sum_bytes() const {
  const ops::StateSegments& segments = setup_.model.segments();
  return std::ssize(buffers_) * segments.size() * 4 +
         std::ssize(contributions_) * ops::ContributionLayout(segments).bytes();
}

absl::StatusOr<double> Stepper::GradientNorm(int64_t step) const {
  if (exchange_ != nullptr) return exchange_->GradientNorm();
  constexpr int64_t kFloatsAtOnce = 1 << 16;
  const int64_t parameters = setup_.model.segments().parameters;
  const std::vector<ops::Row>& parts = RoutineOf(step).gradient;
  std::array<std::vector<float>, 2> copies;
  double squares = 0;
  for (int64_t begin = 0; begin < parameters; begin += kFloatsAtOnce) {
    for (size_t i = 0; i < parts.size(); ++i) {
      copies[i].resize(std::min(kFloatsAtOnce, parameters - begin));
      RETURN_IF_ERROR(parts[i].Read(lanes_.backend(), begin, copies[i]));
    }
    squares += ops::SquaredNorm(copies[0], copies[1]);
  }
  return std::sqrt(squares);
}

void Stepper::Time(int64_t shards, Duration duration) {
  window_ += duration;
  window_shards_ += shards;
  if (window_ < std::chrono::milliseconds(200) || window_shards_ == 0) return;
  const double latest =
      Seconds(std::exchange(window_, {})) / static_cast<double>(std::exchange(window_shards_, 0));
  shard_seconds_ +=
      (latest - shard_seconds_) / static_cast<double>(std::min<int64_t>(++windows_, 4));
}

}  // namespace lockstep::train

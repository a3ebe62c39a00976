#include "train/stepper.h"

#include <algorithm>
#include <utility>

#include "job/recipe.h"

namespace lockstep::train {

Stepper::Stepper(const Setup& setup, const Seat& seat, const Lanes& lanes, sync::Exchange* exchange,
                 ops::TreeAdder adder)
    : setup_(setup),
      seat_(seat),
      lanes_(lanes),
      exchange_(exchange),
      adder_(std::move(adder)),
      loader_(*setup.splits.train, setup.train_transforms, seat.TrainRequests(setup),
              {lanes.largest_shard(), setup.spec.data().threads(), lanes.count()}) {}

absl::StatusOr<std::unique_ptr<Stepper>> Stepper::Create(const Setup& setup, const Seat& seat,
                                                         const Lanes& lanes,
                                                         sync::Exchange* exchange) {
  const ops::StateSegments& segments = setup.model.segments();
  ASSIGN_OR_RETURN(auto adder, ops::TreeAdder::Create(lanes.backend(), segments.size()));
  std::unique_ptr<Stepper> stepper(new Stepper(setup, seat, lanes, exchange, std::move(adder)));
  if (exchange == nullptr) {
    const ops::Update update = {job::UpdateRuleOf(setup.spec.optimizer()), segments};
    ASSIGN_OR_RETURN(stepper->optimizer_,
                     ops::Optimizer::Create(lanes.backend(), update, lanes.state()));
  }
  const job::Timetable& table = setup.timetable;
  for (const int64_t samples : {table.Batch(0).size(), table.SmallestBatch().size()}) {
    if (stepper->routines_.contains(samples)) continue;
    ASSIGN_OR_RETURN(stepper->routines_[samples], stepper->Record(samples));
  }
  return stepper;
}

absl::StatusOr<int> Stepper::FreeBuffer(const std::vector<ops::PartialSum>& sums) {
  int buffer = 0;
  while (std::ranges::count(sums, buffer, &ops::PartialSum::buffer) > 0) ++buffer;
  if (buffer == std::ssize(buffers_)) {
    ASSIGN_OR_RETURN(buffers_.emplace_back(),
                     lanes_.backend().Allocate(setup_.model.segments().size() * 4));
    addresses_.push_back(buffers_.back()->address());
  }
  return buffer;
}

absl::StatusOr<Stepper::Routine> Stepper::Record(int64_t samples) {
  const int64_t shard_size = setup_.timetable.shard_size();
  const int64_t shards = CeilDiv(samples, shard_size);
  Routine routine = {shards, seat_.Hand(shards)};
  std::vector<ops::PartialSum> sums;
  for (int64_t shard = routine.hand.begin; shard < routine.hand.end;) {
    const int64_t width = std::min(lanes_.count(), routine.hand.end - shard);
    ops::Program program(1);
    for (int64_t lane = 0; lane < width; ++lane, ++shard) {
      ASSIGN_OR_RETURN(const int buffer, FreeBuffer(sums));
      sums.push_back({{shard, shard + 1}, buffer});
      program[0].push_back(lanes_.Bind(
          model::Mode::kTrain, Piece(samples, shard_size, shard).size(), lane, addresses_[buffer]));
    }
    if (optimizer_ && shard == routine.hand.end) {
      optimizer_->Append(shards, sums, addresses_, program);
    } else {
      adder_.Append(shards, sums, addresses_, 1, program);
    }
    ASSIGN_OR_RETURN(auto recording, lanes_.backend().Record(std::move(program)));
    routine.waves.push_back({width, std::move(recording)});
  }
  for (const ops::PartialSum& sum : sums) routine.sums.push_back(addresses_[sum.buffer]);
  return routine;
}

absl::Status Stepper::Step(int64_t step, double learning_rate) {
  const Routine& routine = routines_.at(setup_.timetable.Batch(step).size());
  if (optimizer_) {
    RETURN_IF_ERROR(optimizer_->Prepare(learning_rate, step));
  }
  for (const Wave& wave : routine.waves) {
    RETURN_IF_ERROR(lanes_.Run(loader_, wave.lanes, *wave.recording));
  }
  if (optimizer_) return absl::OkStatus();
  RETURN_IF_ERROR(
      exchange_->Push({step, learning_rate, routine.shards, routine.hand, routine.sums}));
  return exchange_->Pull();
}

}  // namespace lockstep::train

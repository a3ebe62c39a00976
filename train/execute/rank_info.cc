#include "train/execute/rank_info.h"

#include <algorithm>
#include <utility>

#include "ops/optim/sum_tree.h"

namespace lockstep::train {
namespace {

Range ShardOf(Range batch, int64_t shard_size, int64_t shard) {
  const Range within = Piece(batch.size(), shard_size, shard);
  return {batch.begin + within.begin, batch.begin + within.end};
}

data::ShardRequest TrainRequest(const Setup& setup, int64_t step, int64_t shard) {
  const int64_t shard_size = setup.batch_schedule.shard_size();
  const Range batch = setup.batch_schedule.Batch(step);
  const int64_t alone = shard_size == 1 ? batch.size() : int64_t{batch.size() % shard_size == 1};
  return {.info = {.seed = setup.spec.seed(),
                   .step = static_cast<uint32_t>(step),
                   .position = static_cast<uint32_t>(shard * shard_size),
                   .batch_samples = static_cast<uint32_t>(batch.size()),
                   .accompanied_samples = static_cast<uint32_t>(batch.size() - alone)},
          .places = ShardOf(batch, shard_size, shard),
          .epoch = static_cast<uint32_t>(setup.batch_schedule.EpochOf(step))};
}

// Goes through the shards shard_range(batch) of each batch that next() gives.
template <class Next, class ShardsOf, class Request>
data::Loader::Requests Walk(Next next, ShardsOf shard_range, Request request) {
  return [=, batch = int64_t{0}, left = ShardSet{}]() mutable -> std::optional<data::ShardRequest> {
    while (left.count == 0) {
      const std::optional<int64_t> following = next();
      if (!following) return std::nullopt;
      batch = *following;
      left = shard_range(batch);
    }
    --left.count;
    return request(batch, std::exchange(left.first, left[1]));
  };
}

}  // namespace

std::string RankInfo::NameOf(int64_t place, const std::vector<std::string>& names) const {
  const std::string role =
      place < workers ? absl::StrCat("worker ", place) : absl::StrCat("server ", place - workers);
  return place < std::ssize(names) ? absl::StrCat(role, " (", names[place], ")") : role;
}

std::vector<Range> RankInfo::ShardRanges(int64_t shards) const {
  return shard_seconds.empty() ? ops::AssignShards(shards, workers)
                               : ops::AssignShards(shards, shard_seconds);
}

ShardSet RankInfo::OwnShards(int64_t shards) const {
  if (takes_turns) return {rank, CeilDiv(std::max<int64_t>(shards - rank, 0), workers), workers};
  const Range own = ShardRanges(shards)[rank];
  return {own.begin, own.size()};
}

Range RankInfo::EvalBatches(const job::BatchSchedule& batch_schedule) const {
  return EvenPart(batch_schedule.eval_batches(), workers, rank);
}

data::Loader::Requests RankInfo::TrainRequests(const Setup& setup,
                                               std::deque<Range>& step_queue) const {
  const job::BatchSchedule& batch_schedule = setup.batch_schedule;
  const auto shards_at = [&](int64_t step) {
    return OwnShards(CeilDiv(batch_schedule.Batch(step).size(), batch_schedule.shard_size()));
  };
  // Only an epoch's last batch can be short.
  const int64_t last = batch_schedule.steps_per_epoch() - 1;
  return Walk(
      [&step_queue]() -> std::optional<int64_t> {
        if (step_queue.empty()) return std::nullopt;
        const int64_t step = step_queue.front().begin++;
        if (step_queue.front().size() == 0) step_queue.pop_front();
        return step;
      },
      [last, usual = shards_at(0), final = shards_at(last)](int64_t step) {
        return step % (last + 1) == last ? final : usual;
      },
      [&setup](int64_t step, int64_t shard) { return TrainRequest(setup, step, shard); });
}

data::Loader::Requests RankInfo::EvalRequests(const Setup& setup) const {
  const job::BatchSchedule& batch_schedule = setup.batch_schedule;
  return Walk(
      [left = EvalBatches(batch_schedule)]() mutable {
        return left.size() > 0 ? std::optional(left.begin++) : std::nullopt;
      },
      [&batch_schedule](int64_t batch) {
        return ShardSet{
            0, CeilDiv(batch_schedule.EvalBatch(batch).size(), batch_schedule.shard_size())};
      },
      [&batch_schedule, seed = setup.spec.seed()](int64_t batch, int64_t shard) {
        const Range whole = batch_schedule.EvalBatch(batch);
        const Range places = ShardOf(whole, batch_schedule.shard_size(), shard);
        return data::ShardRequest{{.seed = seed,
                                   .position = static_cast<uint32_t>(places.begin),
                                   .batch_samples = static_cast<uint32_t>(whole.size()),
                                   .batch_position = static_cast<uint32_t>(whole.begin)},
                                  places};
      });
}

}  // namespace lockstep::train

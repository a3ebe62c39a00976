#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "data/pipeline/loader.h"
#include "train/setup.h"

namespace lockstep::train {

// Evenly spaced shards of a batch.
struct ShardSet {
  int64_t operator[](int64_t index) const { return first + index * stride; }

  int64_t first = 0;
  int64_t count = 0;
  int64_t stride = 1;
};

// One worker's place among those of a job, and so its share of the work.
struct RankInfo {
  int64_t rank = 0;
  int64_t workers = 1;
  // How long each worker takes for a shard. Empty if they count as equal.
  std::vector<double> shard_seconds;
  // In a chain the workers take a step's shards in turn, and not in ranges.
  bool takes_turns = false;

  // "worker 1 (host/123)", for a place among the workers and then the servers. `names` may be
  // empty.
  std::string NameOf(int64_t place, const std::vector<std::string>& names) const;

  // Each worker's shards of a step that has this many.
  std::vector<Range> ShardRanges(int64_t shards) const;
  ShardSet OwnShards(int64_t shards) const;
  // Its evaluation batches.
  Range EvalBatches(const job::BatchSchedule& batch_schedule) const;

  // Its shards of the steps that it takes off `step_queue`, and of every evaluation batch, in
  // order. The arguments must outlive these.
  data::Loader::Requests TrainRequests(const Setup& setup, std::deque<Range>& step_queue) const;
  data::Loader::Requests EvalRequests(const Setup& setup) const;
};

}  // namespace lockstep::train

#pragma once

#include <cstdint>

#include "data/loader.h"
#include "train/setup.h"

namespace lockstep::train {

// One worker's place among those of a job, and so its share of the work.
struct Seat {
  int64_t rank = 0;
  int64_t workers = 1;

  // Its shards of a step that has this many.
  Range Hand(int64_t shards) const;
  // Its evaluation batches.
  Range EvalBatches(const job::Timetable& timetable) const;

  // Its shards of every step, and of every evaluation batch, in order. `setup` must outlive these.
  data::Loader::Requests TrainRequests(const Setup& setup) const;
  data::Loader::Requests EvalRequests(const Setup& setup) const;
};

}  // namespace lockstep::train

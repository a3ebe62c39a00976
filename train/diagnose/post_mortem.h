#pragma once

#include "train/loop.h"

namespace lockstep::train {

// For rank 0 of a job that has diverged. Takes the steps since its last checkpoint again, alone,
// saves the state from just before the fault, and returns `cause` with what it found. It gives up
// on a stop, or if that would take long.
absl::Status PostMortem(const absl::Status& cause, const Setup& setup, TrainLoop& loop,
                        Observer& observer, const std::stop_token& stop);

}  // namespace lockstep::train

#pragma once

#include <vector>

#include "lockstep/v1/job.pb.h"

namespace lockstep::job {

using Checkpoints = google::protobuf::RepeatedPtrField<v1::Checkpoint>;

// The earliest with the highest accuracy, or null if none was evaluated.
const v1::Checkpoint* Best(const Checkpoints& checkpoints);

// Adds a checkpoint to `kept`, which is in order of steps, in place of any with the same steps.
// Then takes out, and returns, all but the latest few and the best.
std::vector<v1::Checkpoint> Retain(const v1::CheckpointSpec& spec, v1::Checkpoint added,
                                   Checkpoints& kept);

}  // namespace lockstep::job

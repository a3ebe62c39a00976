#pragma once

#include <optional>
#include <vector>

#include "sync/control_channel.h"
#include "train/checkpoint/checkpoint.h"
#include "train/execute/rank_info.h"

// Streams a checkpoint from the device to a file, a piece at a time. Nothing waits for the disk.
namespace lockstep::train {

struct CheckpointContents {
  v1::Manifest manifest;
  model::BatchCounts counts;
  model::TensorReader weights;
  std::vector<model::TensorReader> moments;
};

absl::Status WriteCheckpoint(const model::Program& program, const CheckpointContents& contents,
                             const Path& file);

struct WrittenPart {
  // As in a TaskReport, if all workers have written theirs.
  std::optional<v1::Checkpoint> listing;
  // Of this worker's own writing.
  absl::Status status;
};

// All workers call it, and each writes the blocks of its slice into a new file in its folder. Only
// rank 0 needs more of the manifest than the job. It fails only if the channel does.
absl::StatusOr<WrittenPart> WriteCheckpointPart(const model::Program& program,
                                                const CheckpointContents& contents,
                                                const RankInfo& rank_info,
                                                sync::ControlChannel& channel, const Path& folder);

}  // namespace lockstep::train

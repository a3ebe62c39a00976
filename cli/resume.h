#pragma once

#include <optional>

#include "cli/checkpoint_folder.h"
#include "job/job_file.h"

// Which checkpoint a job goes on from.

namespace lockstep::cli {

// For --resume, which names a checkpoint, or a run's folder and so its newest whole one. Fails,
// naming the field, if the job cannot continue it.
absl::StatusOr<SavedState> FindResumePoint(const Path& given, const job::JobFile& file);

// For a run into a folder that is known to be this job's: the newest of `given` and the folder's
// own. Checkpoints that the run would then contradict are set aside.
absl::StatusOr<std::optional<SavedState>> ChooseStart(const v1::JobSpec& spec,
                                                      std::optional<SavedState> given,
                                                      bool in_place, CheckpointFolder& folder);

}  // namespace lockstep::cli

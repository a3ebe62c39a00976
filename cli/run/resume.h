#pragma once

#include <optional>

#include "cli/run/checkpoint_folder.h"
#include "cli/run/submission.h"
#include "job/job_file.h"

// Which checkpoint a job resumes from.

namespace lockstep::cli {

// For --resume, which names a checkpoint, or a run's folder and so its newest whole one. Nothing if
// it is empty.
absl::StatusOr<std::optional<SavedState>> FindResumePoint(const Path& given);

// Fails, naming the field, if the job cannot continue it.
absl::Status CheckContinues(const SavedState& saved, const job::JobFile& file,
                            const JobInputs& inputs);

// The same job file can mean another job, if the files that it names have changed.
absl::StatusOr<bool> HasSameInputs(const v1::Manifest& manifest, const v1::JobSpec& spec,
                                   const JobInputs& inputs, const std::optional<SavedState>& given);

// For a run into a folder that is known to be this job's: the newest of `given` and the folder's
// own, which must be of the same branch. Checkpoints that the run would then contradict are set
// aside, and the best one before `given` is carried over.
absl::StatusOr<std::optional<SavedState>> ChooseStart(const v1::JobSpec& spec,
                                                      const JobInputs& inputs,
                                                      std::optional<SavedState> given,
                                                      bool in_place, CheckpointFolder& folder);

}  // namespace lockstep::cli

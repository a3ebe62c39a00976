#pragma once

#include <optional>

#include "cli/local/local_cluster.h"
#include "cli/run/run_folder.h"
#include "history/local_runs.h"
#include "job/job_file.h"

namespace lockstep::cli {

// Sees a submitted job through on its private cluster: shows its progress, keeps its folder and any
// `entry` up to date, replaces processes that die, and has it saved if this process is asked to
// stop. Returns the job as it ended.
absl::StatusOr<v1::Job> Supervise(LocalCluster& cluster, const job::JobFile& file, v1::Job job,
                                  std::optional<RunFolder>& folder, history::LocalRun* entry,
                                  bool dry_run);

}  // namespace lockstep::cli

#pragma once

#include "job/job_file.h"

namespace lockstep::cli {

// If the job's data is a table, parses it, fills in data.table, and returns true.
absl::StatusOr<bool> ParseTable(job::JobFile& file);

}  // namespace lockstep::cli

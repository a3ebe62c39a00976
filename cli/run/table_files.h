#pragma once

#include "data/table/parse_table.h"
#include "job/job_file.h"

namespace lockstep::cli {

// If the job's data is a table, parses it with a progress bar, fills in data.table, and returns
// true. A trained model's data is one if its own was.
absl::StatusOr<bool> ParseTable(job::JobFile& file, data::TableOptions options = {});

}  // namespace lockstep::cli

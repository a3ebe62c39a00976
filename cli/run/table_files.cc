#include "cli/run/table_files.h"

namespace lockstep::cli {

absl::StatusOr<bool> ParseTable(job::JobFile& file) { return file.spec().data().has_table(); }

}  // namespace lockstep::cli

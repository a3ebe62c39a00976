#include "cli/run/table_files.h"

#include "cli/output/terminal.h"
#include "job/complete.h"

namespace lockstep::cli {

absl::StatusOr<bool> ParseTable(job::JobFile& file, data::TableOptions options) {
  v1::JobSpec& spec = file.mutable_spec();
  v1::DataSpec& data = *spec.mutable_data();
  const bool was_one = data.has_table();
  if (options.trained != nullptr ? options.trained->features().empty() : !data::IsOnTable(spec)) {
    if (was_one && !Exists(data.path()))
      return BadInput("data.path: ", data.path(), ": does not exist");
    data.clear_table();
    return false;
  }
  ProgressDisplay display;
  options.progress = [&](double done) {
    display.Status("reading the table", done, absl::StrCat(static_cast<int>(100 * done), "%"));
  };
  ASSIGN_OR_RETURN(const std::string name, data::ParseTable(spec, options));
  data.set_table(name);
  RETURN_IF_ERROR(job::Complete(spec));
  return true;
}

}  // namespace lockstep::cli

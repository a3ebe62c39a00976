#include "cli/run/table_files.h"

#include "base/s3_url.h"
#include "cli/output/terminal.h"
#include "cli/s3/inputs.h"
#include "job/complete.h"
#include "job/task.h"

namespace lockstep::cli {
namespace {

// Otherwise a file in S3 is left for the workers to read.
bool AsksForTable(const v1::JobSpec& spec) {
  const v1::DataSpec& data = spec.data();
  return data.target_size() + data.ignore_size() + data.categorical_size() + data.numeric_size() >
             0 ||
         spec.model().arch() == "mlp" || job::LearnsTargets(job::TaskOf(spec));
}

}  // namespace

absl::StatusOr<bool> ParseTable(job::JobFile& file, data::TableOptions options) {
  v1::JobSpec& spec = file.mutable_spec();
  v1::DataSpec& data = *spec.mutable_data();
  const bool was_one = data.has_table();
  v1::JobSpec here = spec;
  if (options.trained != nullptr ? !options.trained->features().empty() : AsksForTable(spec)) {
    ASSIGN_OR_RETURN(*here.mutable_data(), WithLocalTables(data));
  }
  if (options.trained != nullptr ? options.trained->features().empty() : !data::IsOnTable(here)) {
    if (was_one && !Exists(here.data().path()) && !S3Url::IsOne(data.path()))
      return BadInput("data.path: ", data.path(), ": does not exist");
    data.clear_table();
    return false;
  }
  ProgressDisplay display;
  options.progress = [&](double done) {
    display.Status("reading the table", done, absl::StrCat(static_cast<int>(100 * done), "%"));
  };
  ASSIGN_OR_RETURN(const std::string name, data::ParseTable(here, options));
  data.set_table(name);
  RETURN_IF_ERROR(job::Complete(spec));
  return true;
}

}  // namespace lockstep::cli

#pragma once

#include "job/job_file.h"
#include "lockstep/v1/checkpoint.pb.h"

// Parses tables, and Parquet files of images, with a progress bar.
namespace lockstep::cli {

struct ParseOptions {
  // A trained model's data is a table if its own was. May be null.
  const v1::Inputs* trained = nullptr;
  // Otherwise a table's rows are only to be predicted.
  bool labelled = true;
  // Of a checkpoint of the run that is continued. May be null.
  const v1::Manifest* resumed = nullptr;
};

// If the job's data is either, fills in data.table or data.pictures, and returns true.
absl::StatusOr<bool> ParseData(job::JobFile& file, const ParseOptions& options = {});

// The same for images alone.
absl::StatusOr<bool> ParseImages(job::JobFile& file);

}  // namespace lockstep::cli

#pragma once

#include <string>
#include <vector>

#include "cli/output/file_progress.h"
#include "cli/output/terminal.h"
#include "data/progress.h"
#include "job/job_file.h"

namespace lockstep::cli {

// If model.pretrained stands alone and holds a model of images, fills in model.arch. Until then
// job::IsOnText takes the job for one on text.
absl::Status ResolveArchitecture(job::JobFile& file);

struct ResolvedWeights {
  // The file that the job starts from. Empty if there is none.
  Path file;
  // The names that an image model's config.json has for its outputs, if any.
  std::vector<std::string> classes;
  // The architecture and the settings that it has.
  v1::ModelSpec model;
  // Whether the published head was left out of `file`.
  bool lost_head = false;
};

// Fetches model.pretrained if there is one, and writes its exact source and perhaps its
// preprocessing into the job.
absl::StatusOr<ResolvedWeights> ResolveWeights(job::JobFile& file, bool fills_transforms);

}  // namespace lockstep::cli

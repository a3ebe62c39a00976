#pragma once

#include <string>
#include <vector>

#include "cli/output/file_progress.h"
#include "cli/output/terminal.h"
#include "data/progress.h"
#include "job/job_file.h"

namespace lockstep::cli {

// If model.pretrained stands alone and holds a model of images, fills in model.arch and the
// settings of its config.json. Until then job::IsOnText takes the job for one on text.
absl::Status ResolveArchitecture(job::JobFile& file);

// Fetches model.pretrained if there is one, and writes its exact source and perhaps its
// preprocessing into the job. Returns the file that the job starts from, or nothing. `classes`, if
// given, gets the names that an image model's config.json has for its outputs.
absl::StatusOr<Path> ResolveWeights(job::JobFile& file, bool fills_transforms = true,
                                    std::vector<std::string>* classes = nullptr);

}  // namespace lockstep::cli

#pragma once

#include <vector>

#include "cli/model/trained_model.h"
#include "train/setup.h"

// Connects a trained model to the data that it is to be run on. Each may change the model's job.
namespace lockstep::cli {

// The job's validation set; or, if its data is not what it was trained on, all of that.
absl::StatusOr<train::Setup> SetUpForEvaluation(TrainedModel& trained);
// Images that cannot be decoded are skipped.
absl::StatusOr<train::Setup> SetUpForImages(TrainedModel& trained, const std::vector<Path>& paths);
// Each row of a table, which needs no targets.
absl::StatusOr<train::Setup> SetUpForTable(TrainedModel& trained, const Path& file);
// Files of text or of records, which need no labels.
absl::StatusOr<train::Setup> SetUpForTexts(TrainedModel& trained, const std::vector<Path>& files);

}  // namespace lockstep::cli

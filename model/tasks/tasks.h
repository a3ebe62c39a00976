#pragma once

#include <memory>

#include "model/program.h"
#include "model/tasks/regression.h"

namespace lockstep::model {

// What only some tasks need to know of their data.
struct DataDetails {
  // If it is not that of training.
  Shape eval_image;
  Regression::Scale scale;
};

// The job's training program, from whichever front end it names. `image` is [height, width,
// channels], or empty if the data has none. A job that imports its model needs `imported`. Errors
// name the field of the job that is at fault.
absl::StatusOr<Program> ProgramFor(const v1::JobSpec& spec, const Shape& image,
                                   int64_t data_classes,
                                   std::shared_ptr<const Imported> imported = nullptr,
                                   const DataDetails& details = {});

// The job's own model, from the metadata of a file of its weights. Null if it imports none.
absl::StatusOr<std::shared_ptr<const Imported>> ImportedModel(const v1::JobSpec& spec,
                                                              std::string_view weights);

}  // namespace lockstep::model

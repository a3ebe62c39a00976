#pragma once

#include "data/splits.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// Opens `data.path` as class folders, a CSV list or tar shards, whichever it is. Classes are
// numbered as in `class_names` if there are any, and otherwise as the training set has them.
absl::StatusOr<Splits> OpenPictures(const v1::DataSpec& spec,
                                    const std::vector<std::string>& class_names);

}  // namespace lockstep::data

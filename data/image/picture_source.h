#pragma once

#include <optional>

#include "data/progress.h"
#include "data/splits.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// Opens `data.path`. `known` is as OpenOptions::class_names.
absl::StatusOr<Splits> OpenPictures(const v1::DataSpec& spec,
                                    const std::optional<std::vector<std::string>>& known,
                                    const Progress& progress);

}  // namespace lockstep::data

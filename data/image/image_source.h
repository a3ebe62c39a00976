#pragma once

#include <optional>

#include "data/progress.h"
#include "data/splits.h"
#include "lockstep/v1/checkpoint.pb.h"

namespace lockstep::data {

// Opens `data.pictures`, or else `data.path`. `known` and `trained` are as in OpenOptions.
absl::StatusOr<Splits> OpenImages(const v1::JobSpec& job,
                                  const std::optional<std::vector<std::string>>& known,
                                  const v1::Inputs* trained, const Progress& progress);

}  // namespace lockstep::data

#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// If data.path is Parquet files of images on this machine, copies the images into the cache,
// and returns their name for data.pictures. `progress` hears of the share that is done.
absl::StatusOr<std::optional<std::string>> ParseImages(const v1::JobSpec& spec,
                                                       const std::function<void(double)>& progress);

}  // namespace lockstep::data

#pragma once

#include <optional>

#include "data/progress.h"
#include "data/splits.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// Opens `data.path` as `images/` beside `masks/`, whose files have the same names. The splits may
// be folders above those two, or within them. `known` is as OpenOptions::class_names.
absl::StatusOr<Splits> OpenMasked(const v1::DataSpec& spec,
                                  const std::optional<std::vector<std::string>>& known,
                                  const Progress& progress);

// Images that are only to be predicted, each with a mask in which all is ignored.
std::shared_ptr<Dataset> WithBlankMasks(std::shared_ptr<Dataset> images);

}  // namespace lockstep::data

#pragma once

#include <optional>

#include "data/listing.h"
#include "data/splits.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// As class folders, a CSV list or tar shards, whichever it is. NOT_FOUND if it is none of them.
absl::StatusOr<Listings> ListPictures(const Path& path);

// Opens `data.path`. `known` is as OpenOptions::class_names.
absl::StatusOr<Splits> OpenPictures(const v1::DataSpec& spec,
                                    const std::optional<std::vector<std::string>>& known);

}  // namespace lockstep::data

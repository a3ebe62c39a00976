#pragma once

#include <vector>

#include "data/image/listing.h"
#include "data/progress.h"

// WebDataset shards: tar files in which an image `KEY.jpg` has its label in a neighbouring
// `KEY.cls`.

namespace lockstep::data {

// By its name and its first members. A damaged tar file counts as one, so that reading it says so.
bool IsShard(const Path& file);

absl::StatusOr<Listings> ListShards(const std::vector<Path>& files, const Progress& progress);

}  // namespace lockstep::data

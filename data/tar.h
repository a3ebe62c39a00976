#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/listing.h"

namespace lockstep::data {

struct TarMember {
  std::string name;
  int64_t offset;
  int64_t bytes;
};

// Gives the archive's bytes at an offset, or fewer at its end. Offsets only go up.
using TarSource = std::function<absl::StatusOr<std::string>(int64_t offset, int64_t bytes)>;

// Visits the regular files of a ustar, GNU or pax archive, in order.
absl::Status WalkTar(const TarSource& read,
                     const std::function<absl::Status(const TarMember&)>& visit);

// WebDataset shards: a picture `KEY.jpg` has its label in a neighbouring `KEY.cls`.
absl::StatusOr<Listing> ListShards(const std::vector<Path>& archives);

}  // namespace lockstep::data

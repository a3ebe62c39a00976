#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "data/catalog.h"

namespace lockstep::data {

// Called often during a download. `total` is 0 until it is known. Returning false stops it.
using DownloadProgress = std::function<bool(std::string_view file, int64_t bytes, int64_t total)>;

// Downloads the files that the cache lacks, from $LOCKSTEP_DATA_MIRROR/NAME/ if that is set. A file
// enters the cache only once its checksum matches.
absl::Status Download(const CatalogEntry& entry, const DownloadProgress& progress);

}  // namespace lockstep::data

#pragma once

#include "data/fetch/catalog.h"
#include "data/fetch/http.h"

namespace lockstep::data {

// Downloads the files that the cache lacks, from $LOCKSTEP_DATA_MIRROR/NAME/ if that is set. A file
// enters the cache only once its checksum matches.
absl::Status Download(const CatalogEntry& entry, const Progress& progress);

// Unpacks a .tar.gz, or the one folder in it, as `folder`, which appears whole or not at all.
absl::Status Unpack(const Path& archive, const Path& folder);

}  // namespace lockstep::data

#pragma once

#include <string>

#include "base/file.h"

// The folder `s3` of the cache, which all of a user's processes on a machine share. It keeps to
// $LOCKSTEP_S3_CACHE_GIB by removing the entries that were used longest ago.
namespace lockstep::data {

// An entry that has a file of this name holds the only copy of something, and is never removed.
inline constexpr char kUnsentMark[] = "unsent";

struct S3CacheEntry {
  Path folder;
  // The entry stays while this is open.
  Descriptor hold;
};

absl::StatusOr<int64_t> S3CacheLimit();

// Creates the entry if need be, and makes room for it to have `bytes`. With 0 it may grow as it
// likes, and counts only once nobody holds it.
absl::StatusOr<S3CacheEntry> HoldS3CacheEntry(const std::string& name, int64_t bytes);

// For when such an entry has been let go.
void TrimS3Cache();

}  // namespace lockstep::data

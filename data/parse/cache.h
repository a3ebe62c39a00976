#pragma once

#include <functional>
#include <string>

#include "base/file.h"
#include "base/sha256.h"

// Text, tables and Parquet files of images are parsed once, into a cache that is keyed by
// content.
namespace lockstep::data {

// What says how the file is read: ".jsonl.gz". It is "" if nothing does.
std::string FormatOf(const Path& file);

// Adds its format too.
absl::Status HashContents(const Path& file, Sha256& hash);

// Returns the name of a folder of `cache`, which `write` fills unless it is there already. `inputs`
// adds all that decides its contents.
absl::StatusOr<std::string> ParseOnce(const Path& cache, const Path& source,
                                      const std::function<absl::Status(Sha256&)>& inputs,
                                      const std::function<absl::Status(const Path&)>& write);

absl::Status DamagedCache(const Path& folder);

// What has not been used for 30 days is removed.
void MarkAsUsed(const Path& folder);

}  // namespace lockstep::data

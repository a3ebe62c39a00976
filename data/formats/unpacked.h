#pragma once

#include "base/file.h"
#include "data/progress.h"

// Archives cannot be read out of order, so each is unpacked once into the user's cache. A copy goes
// when its archive has changed or gone.

namespace lockstep::data {

// The folder of the archive's files.
absl::StatusOr<Path> Extracted(const Path& archive, const Progress& progress);

// The plain tar file.
absl::StatusOr<Path> Decompressed(const Path& archive, const Progress& progress);

}  // namespace lockstep::data

#pragma once

#include <memory>
#include <optional>

#include "base/file.h"
#include "data/dataset.h"

// The format of MNIST: four files of unsigned bytes, each perhaps gzipped.

namespace lockstep::data {

struct IdxPair {
  Path images;
  Path labels;
};

struct IdxFiles {
  IdxPair train;
  IdxPair eval;
};

// Looks in `folder` and where torchvision would have put them below it. Nothing if there is no sign
// of the files; an error if only some are there.
absl::StatusOr<std::optional<IdxFiles>> FindIdxFiles(const Path& folder);

// Holds the images in memory. Without `pixels` only their header is read, and Read must not be
// used.
absl::StatusOr<std::unique_ptr<Dataset>> OpenIdx(const IdxPair& files, bool pixels);

}  // namespace lockstep::data

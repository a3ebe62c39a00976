#pragma once

#include <span>
#include <vector>

#include "data/file_tree.h"
#include "data/image/listing.h"

namespace lockstep::data {

// Whether a folder's name says only that it holds images, and so is no class.
bool IsGenericName(std::string_view name);

// Each of `classes`, which are in `parent`, has the images of one class at any depth. NOT_FOUND
// if none has any.
absl::StatusOr<Listings> ListClassFolders(const Folder& parent, std::span<Folder* const> classes);

// All images at or under these paths, in one class.
absl::StatusOr<Listings> ListUnlabelled(const std::vector<Path>& paths);

}  // namespace lockstep::data

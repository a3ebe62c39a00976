#pragma once

#include "data/image/listing.h"

namespace lockstep::data {

// A table of image files, their labels and perhaps their splits. Errors name the line. A file
// that is no such table, or has no labels, is NOT_FOUND.
absl::StatusOr<Listings> ListTable(const Path& file, const LabelColumns& wanted = {});

// Whether it starts as such a table does. Without `needs_extensions`, names such as "17" count if
// there are images of those names nearby.
bool NamesImages(const Path& file, bool needs_extensions = false);

}  // namespace lockstep::data

#pragma once

#include "data/listing.h"

namespace lockstep::data {

// A table of picture files and their labels, as people and spreadsheets save one. A `split` column
// sets the rows for evaluation apart. Errors name the line; a file that is no such table is
// NOT_FOUND.
absl::StatusOr<Listings> ListCsv(const Path& file);

}  // namespace lockstep::data

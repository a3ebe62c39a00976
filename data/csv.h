#pragma once

#include "data/listing.h"

namespace lockstep::data {

// A table of picture files and their labels, as people and spreadsheets save one. A `split` column
// sets the rows for evaluation apart. Errors name the line; a file that is no such table is
// NOT_FOUND.
absl::StatusOr<Listings> ListCsv(const Path& file);

// Whether a folder, a file or a cell of this name holds training data, or evaluation data. Where
// several do, the lowest rank is the one to use.
bool NamesTraining(std::string_view name);
std::optional<int> RankAsEvaluation(std::string_view name);

// In any letter case.
bool HasExtension(const Path& path, std::initializer_list<std::string_view> extensions);

// By its name.
bool IsTable(const Path& path);

}  // namespace lockstep::data

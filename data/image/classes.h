#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/image/listing.h"

// From a listing's labels to classes. Labels that are equal after NFKC are one class.

namespace lockstep::data {

// Empty, or what pandas, R, SQL or a spreadsheet writes in place of a value.
bool IsMissingValue(std::string_view cell);

// The refusal of an image that has both.
absl::Status SeveralLabels(std::string_view image, std::string_view one, std::string_view other);

// The listing's own, or else sorted; or none, if the labels are class numbers. Labels that are
// measurements, lists, captions or masks are refused.
absl::StatusOr<std::vector<std::string>> ClassNamesOf(const Listing& train);

// Turns each entry's label into its class.
absl::Status AssignClasses(const std::vector<std::string>& names, Listing& listing);

// If two names differ only in case or separators, a warning of that. Otherwise "".
std::string WarnOfLookalikes(const std::vector<std::string>& names);

}  // namespace lockstep::data

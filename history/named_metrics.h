#pragma once

#include "history/database.h"

namespace lockstep::history {

// Up to format 4, messages had fields for a classifier's top-1 and top-5 accuracy. This rewrites
// every stored one with named metrics.
absl::Status NameStoredMetrics(const Database& database);

}  // namespace lockstep::history

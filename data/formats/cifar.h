#pragma once

#include <optional>

#include "data/splits.h"

namespace lockstep::data {

// The binary files of CIFAR-10 or CIFAR-100, in `folder` or where their archive unpacks below it.
// Nothing if there is no sign of them. Without `pixels`, Read must not be used.
absl::StatusOr<std::optional<Splits>> OpenCifar(const Path& folder, bool pixels);

}  // namespace lockstep::data

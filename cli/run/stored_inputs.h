#pragma once

#include <optional>

#include "base/file.h"
#include "lockstep/v1/checkpoint.pb.h"

namespace lockstep::cli {

// Reads a run's inputs.json.
absl::StatusOr<v1::Inputs> ReadInputs(const Path& file);

// What the weights were trained on, if they are a checkpoint or lie in their run's folder. Fails if
// that folder's inputs.json is damaged.
absl::StatusOr<std::optional<v1::Inputs>> InputsOfWeights(const Path& weights);

}  // namespace lockstep::cli

#pragma once

#include <memory>
#include <string_view>

#include <absl/status/statusor.h>

#include "model/imported.h"

namespace lockstep::model::captured {

// The program in a safetensors file's metadata, which needs only the start of the file.
absl::StatusOr<std::shared_ptr<const Imported>> ModelIn(std::string_view weights);

}  // namespace lockstep::model::captured

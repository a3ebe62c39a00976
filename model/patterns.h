#pragma once

#include <span>
#include <string>

#include <google/protobuf/repeated_ptr_field.h>

#include "base/status.h"
#include "model/state_tensor.h"

// A pattern names a tensor, or a module and so all within it. `*` stands for any text, and `1d` for
// every tensor of one axis. One that starts with `!` takes back what those before it have named.

namespace lockstep::model {

using Patterns = google::protobuf::RepeatedPtrField<std::string>;

bool Matches(const Patterns& patterns, const StateTensor& tensor);

// Fails for a pattern that names none of the tensors, which is surely a slip.
absl::Status CheckPatterns(const Patterns& patterns, std::span<const StateTensor> tensors);

}  // namespace lockstep::model

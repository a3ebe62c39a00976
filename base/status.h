#pragma once

#include <string_view>

#include <absl/status/status.h>
#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

namespace lockstep {

// The user's job, flags or data are at fault. Commands exit with 2 for these.
template <class... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

inline bool IsBadInput(const absl::Status& status) { return absl::IsInvalidArgument(status); }

inline absl::Status AsBadInput(const absl::Status& status) {
  return status.ok() ? status : BadInput(status.message());
}

// Puts "where: " before the message of an error.
inline absl::Status At(std::string_view where, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(where, ": ", status.message())};
}

template <class T>
absl::StatusOr<T> At(std::string_view where, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return At(where, result.status());
}

}  // namespace lockstep

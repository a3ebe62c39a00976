#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace lockstep::data {

// Called often during long work on files. `total` is 0 until it is known. Returning false stops it.
using Progress = std::function<bool(std::string_view what, int64_t bytes, int64_t total)>;

inline bool Unwatched(std::string_view /*what*/, int64_t /*bytes*/, int64_t /*total*/) {
  return true;
}

}  // namespace lockstep::data

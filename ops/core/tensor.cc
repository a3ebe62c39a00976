#include "ops/core/tensor.h"

#include <limits>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace lockstep::ops {

int64_t Elements(const Shape& shape) {
  // Saturates, so that an absurd shape meets a size limit instead of wrapping past it.
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max() / 1024;
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count) || count > kHuge) return kHuge;
  }
  return count;
}

std::string ToString(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace lockstep::ops

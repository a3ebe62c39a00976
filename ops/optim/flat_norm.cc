#include "ops/optim/flat_norm.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/optim/norm.h"

namespace lockstep::ops {

absl::StatusOr<double> NormOf(Backend& backend, const std::vector<FlatBuffer>& parts,
                              int64_t floats) {
  constexpr int64_t kFloatsAtOnce = 1 << 16;
  std::array<std::vector<float>, 2> copies;
  double squares = 0;
  for (int64_t begin = 0; begin < floats; begin += kFloatsAtOnce) {
    for (size_t i = 0; i < parts.size(); ++i) {
      copies[i].resize(std::min(kFloatsAtOnce, floats - begin));
      RETURN_IF_ERROR(parts[i].Read(backend, begin, copies[i]));
    }
    squares += SquaredNorm(copies[0], copies[1]);
  }
  return std::sqrt(squares);
}

}  // namespace lockstep::ops

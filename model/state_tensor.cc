#include "model/state_tensor.h"

#include <algorithm>
#include <numeric>

#include "ops/optim/update_math.h"

namespace lockstep::model {

std::vector<Range> StateTensor::Pieces() const {
  constexpr int64_t kUsualFloats = 1 << 18;
  const int64_t unit = std::lcm(order.Period(), ops::kNormBlock);
  const int64_t size = std::max(unit, kUsualFloats / unit * unit);
  std::vector<Range> pieces;
  for (int64_t i = 0; i * size < room; ++i) pieces.push_back(Piece(room, size, i));
  return pieces;
}

}  // namespace lockstep::model

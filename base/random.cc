#include "base/random.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace lockstep {

// A Feistel network permutes the next power of four; a result past the end goes round again.
int64_t Shuffled(int64_t index, int64_t size, uint64_t seed, uint32_t epoch) {
  constexpr uint32_t kRounds = 6;
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(size)));
  // Very narrow halves reach too few permutations.
  const int half = std::max(3, (bits + 1) / 2);
  const auto mask = static_cast<uint32_t>((uint64_t{1} << half) - 1);
  do {
    auto left = static_cast<uint32_t>(index >> half);
    auto right = static_cast<uint32_t>(index) & mask;
    for (uint32_t round = 0; round < kRounds; ++round) {
      left ^= Philox({{right, round, epoch, StreamId(Purpose::kShuffle, 0)}}, seed).word[0] & mask;
      std::swap(left, right);
    }
    index = (int64_t{left} << half) | right;
  } while (index >= size);
  return index;
}

}  // namespace lockstep

#pragma once

#include <cstdint>

#include "base/math.h"
#include "base/philox.h"

namespace lockstep {

// What random numbers are for. Two purposes never share any. The values are part of every result.
enum class Purpose : uint8_t {
  kInitialise = 0,
  kShuffle = 1,
  kDropout = 2,
  kGenerateData = 3,
  kAugment = 4,
  kMix = 5,
  kBalance = 6,
  kHoldOut = 7,
  kSweep = 8
};

// Names a purpose's `index`th user, such as a layer.
constexpr uint32_t StreamId(Purpose purpose, uint32_t index) {
  return (uint32_t{static_cast<uint8_t>(purpose)} << 24) | index;
}

// An endless row of random numbers that is a pure function of its four names, so nothing about it
// is ever saved. Number i is word i % 4 of Philox({i / 4, position, step, stream}, seed).
class RandomStream {
 public:
  RandomStream(uint64_t seed, uint32_t stream, uint32_t step = 0, uint32_t position = 0)
      : seed_(seed), counter_{{0, position, step, stream}} {}

  uint32_t Bits() {
    if (used_ == 4) {
      bits_ = Philox(counter_, seed_);
      ++counter_.word[0];
      used_ = 0;
    }
    return bits_.word[used_++];
  }

  // In [low, high).
  float Uniform(float low = 0, float high = 1) {
    return low + (high - low) * (static_cast<float>(Bits() >> 8) * 0x1p-24F);
  }

  // In [0, bound).
  uint32_t Below(uint32_t bound) { return static_cast<uint32_t>((uint64_t{Bits()} * bound) >> 32); }

 private:
  uint64_t seed_;
  Quad counter_;
  Quad bits_{};
  int used_ = 4;
};

// Where `index` lands in the shuffle of [0, size) for this seed and epoch. Takes constant memory,
// so a worker finds its samples without shuffling anyone else's.
int64_t Shuffled(int64_t index, int64_t size, uint64_t seed, uint32_t epoch);

}  // namespace lockstep

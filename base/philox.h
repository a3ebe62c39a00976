#pragma once

#include <cstdint>

#include "base/math.h"

// Generated CUDA kernels include this too.
namespace lockstep {

// Four words: a counter going into Philox, or the random bits coming out.
struct Quad {
  uint32_t word[4];
};

// The constants of Philox4x32-10 (Salmon et al., 2011), which vector kernels need too.
inline constexpr uint32_t kPhiloxRounds = 10;
inline constexpr uint32_t kPhiloxFirstMultiplier = 0xD2511F53;
inline constexpr uint32_t kPhiloxSecondMultiplier = 0xCD9E8D57;

LOCKSTEP_HOST_DEVICE constexpr uint32_t PhiloxLowKey(uint64_t key, uint32_t round) {
  return static_cast<uint32_t>(key) + round * 0x9E3779B9;
}

LOCKSTEP_HOST_DEVICE constexpr uint32_t PhiloxHighKey(uint64_t key, uint32_t round) {
  return static_cast<uint32_t>(key >> 32) + round * 0xBB67AE85;
}

LOCKSTEP_HOST_DEVICE inline Quad Philox(Quad counter, uint64_t key) {
  for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t first = uint64_t{counter.word[0]} * kPhiloxFirstMultiplier;
    const uint64_t second = uint64_t{counter.word[2]} * kPhiloxSecondMultiplier;
    counter = {{static_cast<uint32_t>(second >> 32) ^ counter.word[1] ^ PhiloxLowKey(key, round),
                static_cast<uint32_t>(second),
                static_cast<uint32_t>(first >> 32) ^ counter.word[3] ^ PhiloxHighKey(key, round),
                static_cast<uint32_t>(first)}};
  }
  return counter;
}

}  // namespace lockstep

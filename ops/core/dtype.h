#pragma once

#include <cstdint>
#include <cstring>

#include "base/math.h"

namespace lockstep::ops {

// How a tensor's elements are stored. Kernels widen them and compute in fp32.
enum class DType : uint8_t {
  kF32,
  kI32,
  // Stored as fp32, but a convolution or a linear layer may round its factors to TF32.
  kTf32,
  kBf16,
  kF16,
  // In blocks: kScaledBlock values, and then the float that they are to be multiplied by.
  kScaledF16,
  kScaledE4M3,
  // These two are for frozen weights. Only the host makes them, and only a cast need read them.
  kScaledI8,
  // Two to a byte, the first in the low half. Each is the index of an Nf4Level.
  kScaledNf4,
};

// Tensors, buckets and slices all start on such a block.
inline constexpr int kScaledBlock = 64;

inline constexpr float kLargestF16 = 65504;
inline constexpr float kLargestE4M3 = 448;
inline constexpr float kLargestE5M2 = 57344;

LOCKSTEP_HOST_DEVICE constexpr bool IsScaled(DType dtype) { return dtype >= DType::kScaledF16; }
LOCKSTEP_HOST_DEVICE constexpr bool IsNarrow(DType dtype) { return dtype >= DType::kBf16; }

LOCKSTEP_HOST_DEVICE constexpr int64_t StorageBytes(DType dtype, int64_t count) {
  if (!IsScaled(dtype)) return count * (IsNarrow(dtype) ? 2 : 4);
  const int bits = dtype == DType::kScaledF16 ? 16 : dtype == DType::kScaledNf4 ? 4 : 8;
  return CeilDiv(count, kScaledBlock) * (kScaledBlock * bits / 8 + 4);
}

// The 4-bit NormalFloat of QLoRA (Dettmers et al., 2023): quantiles of a normal distribution.
LOCKSTEP_HOST_DEVICE constexpr float Nf4Level(int index) {
  constexpr float kLevels[] = {-1,           -0.6961928F,  -0.52507305F, -0.3949175F,
                               -0.28444138F, -0.18477343F, -0.09105004F, 0,
                               0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
                               0.44070983F,  0.562617F,    0.72295684F,  1};
  return kLevels[index];
}

// Elements in some memory.
struct Numbers {
  // From element `index` on, which for a scaled type must start a block.
  LOCKSTEP_HOST_DEVICE Numbers From(int64_t index) const {
    return {data == nullptr ? data : static_cast<const char*>(data) + StorageBytes(dtype, index),
            dtype};
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE T* As() const {
    return static_cast<T*>(const_cast<void*>(data));
  }

  const void* data = nullptr;
  DType dtype = DType::kF32;
};

// Ordered like the absolute values, with NaN above all.
LOCKSTEP_HOST_DEVICE inline int32_t Magnitude(float value) {
  int32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits & 0x7FFF'FFFF;
}

// The largest power of two that keeps a value of this Magnitude within `largest`. It is NaN for
// one that is not finite, so that divergence is never rounded away.
LOCKSTEP_HOST_DEVICE inline float ScaleFor(int32_t magnitude, float largest) {
  const int32_t exponent = (Magnitude(largest) - magnitude) >> 23;
  const int32_t bits =
      magnitude >= 0x7F80'0000 ? 0x7FC0'0000 : (127 + (exponent < 100 ? exponent : 100)) << 23;
  float scale = 0;
  memcpy(&scale, &bits, sizeof scale);
  return scale;
}

}  // namespace lockstep::ops

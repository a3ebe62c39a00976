#pragma once

#include <cstdint>
#include <span>

#include "ops/core/dtype.h"

// Narrow floating-point formats on the host. All round to nearest and to even on a tie, and
// overflow as PyTorch's casts do.
namespace lockstep::ops {

void Widen(Numbers from, std::span<float> to);
// The same from any element on.
void WidenFrom(Numbers from, int64_t index, std::span<float> to);
// A scaled type's last block is filled up with zeros.
void Narrow(std::span<const float> from, Numbers to);

// to = a + b in fp32, or just a if `b` is null. `to` may be `a`.
void AddNumbers(Numbers a, Numbers b, Numbers to, int64_t count);

// What a product may round a factor to.
enum class Format : uint8_t { kTf32, kE4M3, kE5M2 };

int32_t LargestMagnitude(std::span<const float> values);
// For a whole tensor. TF32 needs none.
float ScaleFor(Format format, std::span<const float> tensor);
// Multiplies by the scale, rounds, and divides again.
void RoundTo(Format format, float scale, std::span<float> values);

}  // namespace lockstep::ops

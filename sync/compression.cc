#include "sync/compression.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

namespace lockstep::sync {
namespace {

constexpr uint32_t kSign = 0x8000'0000;
constexpr uint32_t kInfinity = 0x7F80'0000;
// The difference between the exponent biases of fp32 and fp16.
constexpr uint32_t kRebias = 112 << 23;

struct SparseEntry {
  uint32_t index;
  float value;
};

// Ordered like the absolute values, with NaN above all.
uint32_t Magnitude(float value) { return std::bit_cast<uint32_t>(value) & ~kSign; }

// To nearest, and to even on a tie.
uint32_t DropBits(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

// For values under 65,504. Those that would be subnormal become 0.
uint16_t ToHalf(float value) {
  const uint32_t magnitude = Magnitude(value);
  const uint32_t rest = magnitude < kRebias + (1 << 23) ? 0 : DropBits(magnitude - kRebias, 13);
  return static_cast<uint16_t>(((std::bit_cast<uint32_t>(value) & kSign) >> 16) | rest);
}

float FromHalf(uint32_t half) {
  const uint32_t rest = half & 0x7FFF;
  return std::bit_cast<float>(((half << 16) & kSign) | (rest == 0 ? 0 : (rest << 13) + kRebias));
}

uint16_t ToBrainFloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>(Magnitude(value) > kInfinity ? 0x7FC0 : DropBits(bits, 16));
}

// A power of two that brings the largest value just under 2^15, so that none overflows and small
// gradients keep their digits. NaN if a value is not finite.
float HalfFactor(std::span<const float> values) {
  uint32_t largest = 0;
  for (const float value : values) largest = std::max(largest, Magnitude(value));
  if (largest >= kInfinity) return NAN;
  return std::bit_cast<float>((std::max(largest >> 23, 15U) - 14) << 23);
}

template <class T>
T Load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class Convert>
void Narrow(std::span<const float> values, char* bytes, Convert convert) {
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t narrow = convert(values[i]);
    std::memcpy(bytes + 2 * i, &narrow, 2);
  }
}

template <class Convert>
void Widen(const char* bytes, std::span<float> values, Convert convert) {
  for (size_t i = 0; i < values.size(); ++i) values[i] = convert(Load<uint16_t>(bytes + 2 * i));
}

absl::Status DecodeSparse(std::string_view bytes, std::span<float> values) {
  std::ranges::fill(values, 0);
  for (size_t at = 0; at < bytes.size(); at += sizeof(SparseEntry)) {
    const auto entry = Load<SparseEntry>(&bytes[at]);
    if (entry.index >= values.size()) return BadInput("a sparse index lies outside its piece");
    values[entry.index] = entry.value;
  }
  return absl::OkStatus();
}

}  // namespace

Compressor::Compressor(const v1::CompressionSpec& spec, int64_t floats)
    : fraction_(spec.fraction()) {
  if (spec.kind() == "fp16") encoding_ = v1::ENCODING_FP16;
  if (spec.kind() == "bf16") encoding_ = v1::ENCODING_BF16;
  if (spec.kind() == "top_k") {
    encoding_ = v1::ENCODING_SPARSE;
    owed_.resize(floats);
  }
}

void Compressor::Encode(std::span<const float> values, int64_t offset, std::string& bytes) {
  if (encoding_ == v1::ENCODING_FP16) {
    const float factor = HalfFactor(values);
    bytes.resize(4 + 2 * values.size());
    std::memcpy(bytes.data(), &factor, 4);
    Narrow(values, &bytes[4], [inverse = 1 / factor](float x) { return ToHalf(x * inverse); });
  } else if (encoding_ == v1::ENCODING_BF16) {
    bytes.resize(2 * values.size());
    Narrow(values, bytes.data(), [](float x) { return ToBrainFloat(x); });
  } else if (encoding_ == v1::ENCODING_SPARSE) {
    const std::span<float> owed = std::span(owed_).subspan(offset, values.size());
    std::ranges::transform(owed, values, owed.begin(), std::plus());
    EncodeLargest(owed, bytes);
  } else {
    bytes.assign(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  }
}

void Compressor::EncodeLargest(std::span<float> owed, std::string& bytes) {
  const auto wanted = static_cast<int64_t>(std::ceil(fraction_ * static_cast<double>(owed.size())));
  magnitudes_.resize(owed.size());
  std::ranges::transform(owed, magnitudes_.begin(), Magnitude);
  const auto last = magnitudes_.begin() + (wanted - 1);
  std::ranges::nth_element(magnitudes_, last, std::greater());
  const uint32_t threshold = std::max(*last, 1U);
  int64_t ties = std::count(magnitudes_.begin(), last + 1, threshold);
  bytes.clear();
  for (uint32_t i = 0; i < owed.size(); ++i) {
    const uint32_t magnitude = Magnitude(owed[i]);
    if (magnitude < threshold || (magnitude == threshold && ties-- <= 0)) continue;
    const SparseEntry entry = {i, std::exchange(owed[i], 0)};
    bytes.append(reinterpret_cast<const char*>(&entry), sizeof entry);
  }
}

absl::Status Decode(v1::Encoding encoding, std::string_view bytes, std::span<float> values) {
  if (encoding == v1::ENCODING_UNSPECIFIED && bytes.size() == values.size_bytes()) {
    std::memcpy(values.data(), bytes.data(), bytes.size());
  } else if (encoding == v1::ENCODING_FP16 && bytes.size() == 4 + 2 * values.size()) {
    Widen(&bytes[4], values, [factor = Load<float>(&bytes.front())](uint32_t half) {
      return FromHalf(half) * factor;
    });
  } else if (encoding == v1::ENCODING_BF16 && bytes.size() == 2 * values.size()) {
    Widen(std::to_address(bytes.begin()), values,
          [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  } else if (encoding == v1::ENCODING_SPARSE && bytes.size() % sizeof(SparseEntry) == 0) {
    return DecodeSparse(bytes, values);
  } else {
    return BadInput("a piece of ", values.size(), " values came as ", bytes.size(), " bytes");
  }
  return absl::OkStatus();
}

}  // namespace lockstep::sync

#include "sync/compression.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "ops/core/formats.h"

namespace lockstep::sync {
namespace {

struct SparseEntry {
  uint32_t index;
  float value;
};

template <class T>
T Load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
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
    // So that none overflows, and small gradients keep their digits.
    const float scale = ops::ScaleFor(ops::LargestMagnitude(values), ops::kLargestF16);
    const float factor = 1 / scale;
    scaled_.resize(values.size());
    std::ranges::transform(values, scaled_.begin(), [=](float x) { return x * scale; });
    bytes.resize(4 + 2 * values.size());
    std::memcpy(bytes.data(), &factor, 4);
    ops::Narrow(scaled_, {&bytes[4], ops::DType::kF16});
  } else if (encoding_ == v1::ENCODING_BF16) {
    bytes.resize(2 * values.size());
    ops::Narrow(values, {bytes.data(), ops::DType::kBf16});
  } else {
    const std::span<float> owed = std::span(owed_).subspan(offset, values.size());
    std::ranges::transform(owed, values, owed.begin(), std::plus());
    EncodeLargest(owed, bytes);
  }
}

void Compressor::EncodeLargest(std::span<float> owed, std::string& bytes) {
  const auto wanted = static_cast<int64_t>(std::ceil(fraction_ * static_cast<double>(owed.size())));
  magnitudes_.resize(owed.size());
  std::ranges::transform(owed, magnitudes_.begin(), ops::Magnitude);
  const auto last = magnitudes_.begin() + (wanted - 1);
  std::ranges::nth_element(magnitudes_, last, std::greater());
  const int32_t threshold = std::max(*last, 1);
  int64_t ties = std::count(magnitudes_.begin(), last + 1, threshold);
  bool finite = true;
  bytes.clear();
  for (uint32_t i = 0; i < owed.size(); ++i) {
    const int32_t magnitude = ops::Magnitude(owed[i]);
    if (magnitude < threshold || (magnitude == threshold && ties-- <= 0)) continue;
    const SparseEntry entry = {i, std::exchange(owed[i], 0)};
    bytes.append(reinterpret_cast<const char*>(&entry), sizeof entry);
    finite &= std::isfinite(entry.value);
  }
  // A scaled loss overflows now and then. That must cost one step, and not one for each fraction.
  if (!finite) std::ranges::fill(owed, 0);
}

void EncodeFp8(std::span<const float> values, std::string& bytes) {
  bytes.resize(ops::StorageBytes(ops::DType::kScaledE4M3, std::ssize(values)));
  ops::Narrow(values, {bytes.data(), ops::DType::kScaledE4M3});
}

absl::Status Decode(v1::Encoding encoding, std::string_view bytes, std::span<float> values) {
  if (encoding == v1::ENCODING_UNSPECIFIED && bytes.size() == values.size_bytes()) {
    if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  } else if (encoding == v1::ENCODING_FP16 && bytes.size() == 4 + 2 * values.size()) {
    ops::Widen({&bytes[4], ops::DType::kF16}, values);
    for (const auto factor = Load<float>(&bytes.front()); float& value : values) value *= factor;
  } else if (encoding == v1::ENCODING_BF16 && bytes.size() == 2 * values.size()) {
    ops::Widen({std::to_address(bytes.begin()), ops::DType::kBf16}, values);
  } else if (encoding == v1::ENCODING_FP8 &&
             std::ssize(bytes) == ops::StorageBytes(ops::DType::kScaledE4M3, std::ssize(values))) {
    ops::Widen({std::to_address(bytes.begin()), ops::DType::kScaledE4M3}, values);
  } else if (encoding == v1::ENCODING_SPARSE && bytes.size() % sizeof(SparseEntry) == 0) {
    return DecodeSparse(bytes, values);
  } else {
    return BadInput("a piece of ", values.size(), " values came as ", bytes.size(), " bytes");
  }
  return absl::OkStatus();
}

}  // namespace lockstep::sync

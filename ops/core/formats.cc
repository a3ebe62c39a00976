#include "ops/core/formats.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>

#if defined(__x86_64__) && !defined(__clang__)
#define LOCKSTEP_VECTORISED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define LOCKSTEP_VECTORISED
#endif

namespace lockstep::ops {
namespace {

float Float(int32_t bits) { return std::bit_cast<float>(bits); }
int32_t Bits(float value) { return std::bit_cast<int32_t>(value); }

// Branch-free, so that loops over it become vector code.
template <class Storage, int kExponentBits, int kFractionBits, bool kHasInfinity = true>
struct Minifloat {
  using Code = Storage;
  static constexpr int kDropped = 23 - kFractionBits;
  static constexpr int kSignShift = 31 - kExponentBits - kFractionBits;
  static constexpr int32_t kRebias = (128 - (1 << (kExponentBits - 1))) << 23;
  static constexpr int32_t kLeastNormal = kRebias + (1 << 23);
  static constexpr int32_t kNan = (1 << (kExponentBits + kFractionBits)) - 1;
  static constexpr int32_t kOverflow = kHasInfinity ? kNan >> kFractionBits << kFractionBits : kNan;
  // Its last place is the least subnormal, so adding it to a small value rounds that.
  static constexpr int32_t kRounder = kLeastNormal + (kDropped << 23);

  static int32_t Choose(bool first, int32_t a, int32_t b) {
    return (a & -int32_t{first}) | (b & (int32_t{first} - 1));
  }

  static Code Encode(float value) {
    const int32_t magnitude = Magnitude(value);
    const int32_t bounded = std::min(magnitude, 0x7F80'0000);
    int32_t code =
        (bounded - kRebias + (1 << (kDropped - 1)) - 1 + ((bounded >> kDropped) & 1)) >> kDropped;
    if constexpr (kRebias != 0) {
      code = Choose(magnitude < kLeastNormal, Bits(Float(magnitude) + Float(kRounder)) - kRounder,
                    code);
    }
    code = Choose(magnitude > 0x7F80'0000, kNan, std::min(code, kOverflow));
    return static_cast<Code>(code | (std::bit_cast<uint32_t>(value) & 0x8000'0000) >> kSignShift);
  }

  static float Decode(Code code) {
    const int32_t rest = code & kNan;
    int32_t bits = (rest << kDropped) + kRebias;
    if constexpr (kRebias != 0) {
      bits = Choose(bits < kLeastNormal, Bits(Float(kRounder + rest) - Float(kRounder)), bits);
      bits = Choose(rest >= kOverflow, bits | 0x7F80'0000, bits);
    }
    return std::bit_cast<float>(bits | (static_cast<uint32_t>(code) << kSignShift & 0x8000'0000));
  }
};

using Tf32 = Minifloat<uint32_t, 8, 10>;
using Bf16 = Minifloat<uint16_t, 8, 7>;
using F16 = Minifloat<uint16_t, 5, 10>;
using E4M3 = Minifloat<uint8_t, 4, 3, false>;
using E5M2 = Minifloat<uint8_t, 5, 2>;

template <class F>
void Decode(const void* from, std::span<float> to) {
  const auto* __restrict codes = static_cast<const typename F::Code*>(from);
  for (size_t i = 0; i < to.size(); ++i) to[i] = F::Decode(codes[i]);
}

template <class F>
void Encode(std::span<const float> from, void* to) {
  auto* __restrict codes = static_cast<typename F::Code*>(to);
  for (size_t i = 0; i < from.size(); ++i) codes[i] = F::Encode(from[i]);
}

template <class F>
struct Block {
  typename F::Code codes[kScaledBlock];
  float factor;
};

int32_t Largest(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, Magnitude(value));
  return largest;
}

template <class F>
void DecodeBlocks(const Block<F>* block, std::span<float> to) {
  for (size_t begin = 0; begin < to.size(); begin += kScaledBlock, ++block) {
    const std::span part = to.subspan(begin, std::min<size_t>(kScaledBlock, to.size() - begin));
    Decode<F>(block->codes, part);
    for (const float factor = block->factor; float& value : part) value *= factor;
  }
}

template <class F>
void EncodeBlocks(std::span<const float> from, float largest, Block<F>* block) {
  for (size_t begin = 0; begin < from.size(); begin += kScaledBlock, ++block) {
    std::array<float, kScaledBlock> part{};
    std::copy_n(&from[begin], std::min(part.size(), from.size() - begin), part.begin());
    const float scale = ScaleFor(Largest(part), largest);
    for (float& value : part) value *= scale;
    Encode<F>(part, block->codes);
    block->factor = 1 / scale;
  }
}

struct I8Block {
  int8_t codes[kScaledBlock];
  float factor;
};

struct Nf4Block {
  uint8_t codes[kScaledBlock / 2];
  float factor;
};

using Values = std::array<float, kScaledBlock>;

void Quantise(const Values& values, I8Block& block) {
  block.factor = Float(Largest(values)) / 127;
  for (int i = 0; i < kScaledBlock; ++i) {
    const float code = block.factor > 0 ? std::nearbyint(values[i] / block.factor) : 0;
    block.codes[i] = static_cast<int8_t>(std::clamp(code, -127.F, 127.F));
  }
}

void Quantise(const Values& values, Nf4Block& block) {
  block.factor = Float(Largest(values));
  std::array<int32_t, kScaledBlock> codes{};
  for (int level = 1; level < 16; ++level) {
    const float boundary = (Nf4Level(level - 1) + Nf4Level(level)) / 2 * block.factor;
    for (int i = 0; i < kScaledBlock; ++i) codes[i] += int32_t{values[i] > boundary};
  }
  for (size_t i = 0; i < kScaledBlock / 2; ++i)
    block.codes[i] = static_cast<uint8_t>(codes[2 * i] | codes[2 * i + 1] << 4);
}

void Dequantise(const I8Block& block, float* __restrict values) {
  for (int i = 0; i < kScaledBlock; ++i)
    values[i] = static_cast<float>(block.codes[i]) * block.factor;
}

void Dequantise(const Nf4Block& block, float* __restrict values) {
  static constexpr auto kPairs = [] {
    std::array<std::array<float, 2>, 256> pairs{};
    for (int code = 0; code < 256; ++code) pairs[code] = {Nf4Level(code % 16), Nf4Level(code / 16)};
    return pairs;
  }();
  for (size_t i = 0; i < kScaledBlock / 2; ++i)
    std::memcpy(values + 2 * i, &kPairs[block.codes[i]], 2 * sizeof(float));
  for (int i = 0; i < kScaledBlock; ++i) values[i] *= block.factor;
}

template <class Quantised>
void QuantiseBlocks(std::span<const float> from, Quantised* block) {
  for (size_t begin = 0; begin < from.size(); begin += kScaledBlock, ++block) {
    Values part{};
    std::copy_n(&from[begin], std::min(part.size(), from.size() - begin), part.begin());
    // A scale that is not a normal number would depend on whether the thread flushes those.
    if (Largest(part) < Magnitude(0x1p-100F)) part = {};
    Quantise(part, *block);
  }
}

template <class Quantised>
void DequantiseBlocks(const Quantised* block, std::span<float> to) {
  for (; to.size() >= kScaledBlock; to = to.subspan(kScaledBlock)) Dequantise(*block++, to.data());
  if (to.empty()) return;
  Values last;
  Dequantise(*block, last.data());
  std::copy_n(last.begin(), to.size(), to.begin());
}

template <class F>
void Round(float scale, std::span<float> values) {
  const float inverse = 1 / scale;
  for (float& value : values) value = F::Decode(F::Encode(value * scale)) * inverse;
}

}  // namespace

LOCKSTEP_VECTORISED void Widen(Numbers from, std::span<float> to) {
  switch (from.dtype) {
    case DType::kBf16:
      return Decode<Bf16>(from.data, to);
    case DType::kF16:
      return Decode<F16>(from.data, to);
    case DType::kScaledF16:
      return DecodeBlocks(from.As<Block<F16>>(), to);
    case DType::kScaledE4M3:
      return DecodeBlocks(from.As<Block<E4M3>>(), to);
    case DType::kScaledI8:
      return DequantiseBlocks(from.As<I8Block>(), to);
    case DType::kScaledNf4:
      return DequantiseBlocks(from.As<Nf4Block>(), to);
    default:
      if (!to.empty()) std::memmove(to.data(), from.data, to.size_bytes());
  }
}

void WidenFrom(Numbers from, int64_t index, std::span<float> to) {
  if (const int64_t skipped = IsScaled(from.dtype) ? index % kScaledBlock : 0; skipped > 0) {
    Values first;
    Widen(from.From(index - skipped), first);
    const int64_t count = std::min(kScaledBlock - skipped, std::ssize(to));
    std::copy_n(first.begin() + skipped, count, to.begin());
    index += count;
    to = to.subspan(count);
  }
  Widen(from.From(index), to);
}

LOCKSTEP_VECTORISED void Narrow(std::span<const float> from, Numbers to) {
  switch (to.dtype) {
    case DType::kBf16:
      return Encode<Bf16>(from, to.As<void>());
    case DType::kF16:
      return Encode<F16>(from, to.As<void>());
    case DType::kScaledF16:
      return EncodeBlocks(from, kLargestF16, to.As<Block<F16>>());
    case DType::kScaledE4M3:
      return EncodeBlocks(from, kLargestE4M3, to.As<Block<E4M3>>());
    case DType::kScaledI8:
      return QuantiseBlocks(from, to.As<I8Block>());
    case DType::kScaledNf4:
      return QuantiseBlocks(from, to.As<Nf4Block>());
    default:
      if (!from.empty()) std::memmove(to.As<void>(), from.data(), from.size_bytes());
  }
}

LOCKSTEP_VECTORISED void AddNumbers(Numbers a, Numbers b, Numbers to, int64_t count) {
  if (b.data != nullptr && !IsNarrow(a.dtype) && !IsNarrow(b.dtype) && !IsNarrow(to.dtype)) {
    std::transform(a.As<float>(), a.As<float>() + count, b.As<float>(), to.As<float>(),
                   std::plus());
    return;
  }
  constexpr int64_t kAtOnce = 16 * kScaledBlock;
  std::array<float, kAtOnce> sums;
  std::array<float, kAtOnce> terms;
  for (int64_t begin = 0; begin < count; begin += kAtOnce) {
    const size_t size = std::min(kAtOnce, count - begin);
    Widen(a.From(begin), {sums.data(), size});
    if (b.data != nullptr) {
      Widen(b.From(begin), {terms.data(), size});
      for (size_t i = 0; i < size; ++i) sums[i] += terms[i];
    }
    Narrow({sums.data(), size}, to.From(begin));
  }
}

LOCKSTEP_VECTORISED int32_t LargestMagnitude(std::span<const float> values) {
  return Largest(values);
}

float ScaleFor(Format format, std::span<const float> tensor) {
  if (format == Format::kTf32) return 1;
  return ScaleFor(LargestMagnitude(tensor), format == Format::kE4M3 ? kLargestE4M3 : kLargestE5M2);
}

LOCKSTEP_VECTORISED void RoundTo(Format format, float scale, std::span<float> values) {
  if (format == Format::kTf32) return Round<Tf32>(scale, values);
  return format == Format::kE4M3 ? Round<E4M3>(scale, values) : Round<E5M2>(scale, values);
}

}  // namespace lockstep::ops

#pragma once

#include <cuda_fp8.h>

#include "ops/cuda/kernels/device.cuh"

// Tensors whose type is known only at run time, four elements at once. `index` is a multiple of
// four, and whatever lies from `count` on reads as zero.
namespace lockstep::ops::cuda {

// Its blocks are aligned to four bytes only.
template <class T>
struct ScaledBlock {
  static constexpr int kWidth = 4 / sizeof(T);

  Pack<kWidth, T> words[kScaledBlock / kWidth];
  float factor;
};

template <class T>
__device__ Four ReadPlain(const void* tensor, int index, int count) {
  if (index + 4 <= count) return Read<4, T>(tensor, index);
  Four values = {};
  for (int i = 0; i < 4; ++i) {
    if (index + i < count) values[i] = Read<1, T>(tensor, index + i)[0];
  }
  return values;
}

template <class T>
__device__ void WritePlain(Four values, void* tensor, int index, int count) {
  if (index + 4 <= count) return Write<T>(values, tensor, index);
  for (int i = 0; i < 4; ++i) {
    if (index + i < count) Write<T>(Pack<1>{{values[i]}}, tensor, index + i);
  }
}

template <class T>
__device__ Four ReadScaled(const ScaledBlock<T>* blocks, int index, int count) {
  constexpr int kWidth = ScaledBlock<T>::kWidth;
  Four values = {};
  if (index >= count) return values;
  const ScaledBlock<T>& block = blocks[index / kScaledBlock];
  for (int i = 0; i < 4; i += kWidth) {
    const Pack<kWidth> word = Read<kWidth, T>(block.words, index % kScaledBlock + i);
    for (int j = 0; j < kWidth; ++j) values[i + j] = word[j] * block.factor;
  }
  return values;
}

// For the two types of frozen weights.
__device__ inline Four ReadQuantised(Numbers from, int index, int count) {
  Four values = {};
  if (index >= count) return values;
  const int within = index % kScaledBlock;
  const auto* codes = from.From(index - within).As<const uint8_t>();
  const float factor =
      *reinterpret_cast<const float*>(codes + StorageBytes(from.dtype, kScaledBlock) - 4);
  for (int i = within; i < within + 4; ++i) {
    values[i - within] =
        factor * (from.dtype == DType::kScaledI8 ? static_cast<float>(static_cast<int8_t>(codes[i]))
                                                 : Nf4Level(codes[i / 2] >> (i % 2 * 4) & 15));
  }
  return values;
}

// The largest over `lanes` neighbouring threads. The whole warp must call it.
__device__ inline int LargestOfLanes(int value, int lanes) {
  for (int gap = lanes / 2; gap > 0; gap /= 2) value = max(value, __shfl_xor_sync(~0U, value, gap));
  return value;
}

__device__ inline int LargestMagnitude(Four values) {
  return max(max(Magnitude(values[0]), Magnitude(values[1])),
             max(Magnitude(values[2]), Magnitude(values[3])));
}

template <class T>
__device__ void WriteScaled(Four values, float largest, ScaledBlock<T>* blocks, int index,
                            int count) {
  constexpr int kWidth = ScaledBlock<T>::kWidth;
  for (int i = 0; i < 4; ++i) values[i] = index + i < count ? values[i] : 0;
  const float scale = ScaleFor(LargestOfLanes(LargestMagnitude(values), kScaledBlock / 4), largest);
  if (index / kScaledBlock * kScaledBlock >= count) return;
  ScaledBlock<T>& block = blocks[index / kScaledBlock];
  for (int i = 0; i < 4; i += kWidth) {
    Pack<kWidth> word;
    for (int j = 0; j < kWidth; ++j) word[j] = values[i + j] * scale;
    Write<T>(word, block.words, index % kScaledBlock + i);
  }
  if (index % kScaledBlock == 0) block.factor = 1 / scale;
}

// For the types without scales.
__device__ inline float ReadOne(Numbers from, int index) {
  if (from.dtype == DType::kBf16) return Read<1, __nv_bfloat16>(from.data, index)[0];
  return from.dtype == DType::kF16 ? Read<1, __half>(from.data, index)[0] : from.As<float>()[index];
}

__device__ inline void WriteOne(float value, Numbers to, int index) {
  if (to.dtype == DType::kBf16) return Write<__nv_bfloat16>(Pack<1>{{value}}, to.As<void>(), index);
  if (to.dtype == DType::kF16) return Write<__half>(Pack<1>{{value}}, to.As<void>(), index);
  to.As<float>()[index] = value;
}

__device__ inline Four ReadFour(Numbers from, int index, int count) {
  switch (from.dtype) {
    case DType::kBf16:
      return ReadPlain<__nv_bfloat16>(from.data, index, count);
    case DType::kF16:
      return ReadPlain<__half>(from.data, index, count);
    case DType::kScaledF16:
      return ReadScaled(from.As<ScaledBlock<__half>>(), index, count);
    case DType::kScaledE4M3:
      return ReadScaled(from.As<ScaledBlock<__nv_fp8_e4m3>>(), index, count);
    case DType::kScaledI8:
    case DType::kScaledNf4:
      return ReadQuantised(from, index, count);
    default:
      return ReadPlain<float>(from.data, index, count);
  }
}

// One element of any type. Out of line, since it is for the odd cases.
__device__ __attribute__((noinline)) inline float ReadAny(Numbers from, int index, int count) {
  const Four four = ReadFour(from, index / 4 * 4, count);
  return index % 4 < 2 ? (index % 2 == 0 ? four[0] : four[1])
                       : (index % 2 == 0 ? four[2] : four[3]);
}

// For a type with scales the whole warp must call it, each thread with the four that follow its
// neighbour's.
__device__ inline void WriteFour(Four values, Numbers to, int index, int count) {
  switch (to.dtype) {
    case DType::kBf16:
      return WritePlain<__nv_bfloat16>(values, to.As<void>(), index, count);
    case DType::kF16:
      return WritePlain<__half>(values, to.As<void>(), index, count);
    case DType::kScaledF16:
      return WriteScaled(values, kLargestF16, to.As<ScaledBlock<__half>>(), index, count);
    case DType::kScaledE4M3:
      return WriteScaled(values, kLargestE4M3, to.As<ScaledBlock<__nv_fp8_e4m3>>(), index, count);
    default:
      return WritePlain<float>(values, to.As<void>(), index, count);
  }
}

}  // namespace lockstep::ops::cuda

#pragma once

#include "base/philox.h"
#include "ops/core/function.h"
#include "ops/core/shard_info.h"
#include "ops/cuda/kernels/pointers.h"

// What generated kernels are written in. NVRTC compiles it where no toolkit is installed, so it
// includes nothing of CUDA's, and takes all its functions for the device's.
namespace lockstep::ops::cuda {

struct F32 {
  using Stored = float;
  static float Widen(float stored) { return stored; }
  static float Narrow(float value) { return value; }
};

struct Bf16 {
  using Stored = uint16_t;
  static float Widen(uint16_t stored) { return __uint_as_float(uint32_t{stored} << 16); }
  static uint16_t Narrow(float value) {
#if __CUDA_ARCH__ >= 800
    uint16_t stored;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored) : "f"(value));
    return stored;
#else
    const uint32_t bits = __float_as_uint(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
  }
};

struct F16 {
#ifdef __CUDA_ARCH__
  using Stored = uint16_t;
  static float Widen(uint16_t stored) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(stored));
    return value;
  }
  static uint16_t Narrow(float value) {
    uint16_t stored;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored) : "f"(value));
    return stored;
  }
#else
  using Stored = _Float16;
  static float Widen(_Float16 stored) { return stored; }
  static _Float16 Narrow(float value) { return static_cast<_Float16>(value); }
#endif
};

// Unlike fmaxf, it keeps a NaN.
inline float Rectify(float value) { return value < 0 ? 0 : value; }

// The function is a constant, so only its own case is left. Squares are common, and powf is slow.
inline float Value(Function f, float x) {
  return f.kind == Function::Kind::kPower && f.a == 2 ? x * x : ValueOf(f, x);
}
inline float Slope(Function f, float x) {
  return f.kind == Function::Kind::kPower && f.a == 2 ? 2 * x : SlopeOf(f, x);
}

// One thread's way through [rows, kWidth], as RowTiling describes it. All of a block's threads take
// every step, and those beyond the tensor touch no memory.
template <int kWidth, int kPack, int kPacks, int kLanes, int kGroups>
class RowWalk {
 public:
  static constexpr int kOwn = kPack * kPacks;

  // The thread's part of a row. One number for the whole row is in every place.
  struct Tile {
    float at[kOwn];
  };

  struct Statistics {
    float mean;
    float inv_std;
  };

  explicit RowWalk(unsigned rows) : rows_(rows), first_(blockIdx.x * kGroups) {
#if __CUDA_ARCH__ >= 900
    // As Run does, in device.cuh.
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
  }

  bool More() const { return first_ < rows_; }
  void Next() { first_ += gridDim.x * kGroups; }

  // `index` takes a place in the walk to one in the tensor. A pack's places lie side by side there,
  template <class T, class Index>
  Tile Load(const void* tensor, Index index) const {
    Tile tile = {};
    ForEachPack([&](int own, unsigned place) {
      const auto pack = *reinterpret_cast<const Pack<T>*>(In<T>(tensor) + index(place));
#pragma unroll
      for (int i = 0; i < kPack; ++i) tile.at[own + i] = T::Widen(pack.at[i]);
    });
    return tile;
  }
  // or are all the same,
  template <class T, class Index>
  Tile LoadBroadcast(const void* tensor, Index index) const {
    return Gather<T>(tensor, [&](unsigned place) { return index(place / kPack * kPack); });
  }
  // or lie anywhere.
  template <class T, class Index>
  Tile Gather(const void* tensor, Index index) const {
    Tile tile = {};
    ForEachPack([&](int own, unsigned place) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) tile.at[own + i] = T::Widen(In<T>(tensor)[index(place + i)]);
    });
    return tile;
  }
  template <class T, class Index>
  Tile LoadRow(const void* tensor, Index index) const {
    return Fill<F32>(row() < rows_ ? T::Widen(In<T>(tensor)[index(row())]) : 0);
  }
  Statistics LoadStatistics(const float* saved) const {
    return row() < rows_ ? Statistics{saved[2 * row()], saved[2 * row() + 1]} : Statistics{};
  }

  template <class T>
  void Store(const Tile& tile, void* tensor) const {
    ForEachPack([&](int own, unsigned place) {
      Put<T>(tile, own, static_cast<typename T::Stored*>(tensor) + place);
    });
  }
  template <class T>
  void StoreRow(const Tile& tile, void* tensor) const {
    if (row() < rows_ && lane() == 0)
      static_cast<typename T::Stored*>(tensor)[row()] = T::Narrow(tile.at[0]);
  }
  void StoreStatistics(Statistics statistics, float* saved) const {
    if (row() >= rows_ || lane() != 0) return;
    saved[2 * row()] = statistics.mean;
    saved[2 * row() + 1] = statistics.inv_std;
  }

  void Accumulate(const Tile& terms, Tile& sums) const {
    ForEachOwn([&](int i) { sums.at[i] += terms.at[i]; });
  }
  // Into the group's own row.
  void StoreSums(const Tile& sums, float* parts) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (ColumnOf(pack) < kWidth)
        Put<F32>(sums, pack * kPack,
                 parts + (blockIdx.x * kGroups + group()) * kWidth + ColumnOf(pack));
    }
  }

  // Each result is rounded to T, as if it had been stored.
  template <class T, class Formula, class... Tiles>
  static Tile Map(Formula formula, const Tiles&... tiles) {
    Tile result;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) result.at[i] = T::Widen(T::Narrow(formula(tiles.at[i]...)));
    return result;
  }
  template <class T>
  static Tile Fill(float value) {
    return Map<T>([=] { return value; });
  }
  static Tile Times(const Tile& a, const Tile& b) {
    return Map<F32>([](float x, float y) { return x * y; }, a, b);
  }

  float Sum(const Tile& tile) const {
    return OverRow(tile, 0, [](float a, float b) { return a + b; });
  }
  float Largest(const Tile& tile) const {
    return OverRow(tile, __uint_as_float(0xFF800000),
                   [](float a, float b) { return ValueOf(Arithmetic::kMaximum, a, b); });
  }

  Statistics Measure(const Tile& x, float epsilon, bool centres) const {
    const float mean = centres ? Sum(x) / kWidth : 0;
    return {mean,
            1 / sqrtf(Sum(Map<F32>([=](float a) { return (a - mean) * (a - mean); }, x)) / kWidth +
                      epsilon)};
  }
  static Tile Normalise(const Tile& x, Statistics by) {
    return Map<F32>([=](float a) { return (a - by.mean) * by.inv_std; }, x);
  }
  template <class T>
  Tile NormaliseBackward(const Tile& dy, const Tile& normalised, Statistics by,
                         bool centres) const {
    const float plain = centres ? Sum(dy) / kWidth : 0;
    const float product = Sum(Times(dy, normalised)) / kWidth;
    return Map<T>([=](float a, float b) { return by.inv_std * (a - plain - b * product); }, dy,
                  normalised);
  }

  template <class T>
  Tile Softmax(const Tile& x) const {
    const float largest = Largest(x);
    const Tile weights = Map<F32>([=](float a) { return expf(a - largest); }, x);
    const float share = 1 / Sum(weights);
    return Map<T>([=](float a) { return a * share; }, weights);
  }
  template <class T>
  Tile SoftmaxBackward(const Tile& dy, const Tile& y) const {
    const float mean = Sum(Times(dy, y));
    return Map<T>([=](float a, float b) { return b * (a - mean); }, dy, y);
  }

  // As ops::Dropout defines it.
  template <class T, unsigned kSampleSize>
  Tile Drop(const Tile& x, const void* shard_info, uint32_t stream, uint32_t threshold,
            float scale) const {
    // Then one draw serves four neighbours.
    constexpr bool kByFours = kPack % 4 == 0 && kSampleSize % 4 == 0;
    const ShardInfo shard = *static_cast<const ShardInfo*>(shard_info);
    Tile result = {};
    ForEachPack([&](int own, unsigned place) {
      Quad bits = {};
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const unsigned element = (place + i) % kSampleSize;
        if (!kByFours || i % 4 == 0)
          bits = Philox(
              {{element / 4, shard.position + (place + i) / kSampleSize, shard.step, stream}},
              shard.seed);
        const unsigned word = kByFours ? i % 4 : element % 4;
        const uint32_t drawn = word < 2 ? (word == 0 ? bits.word[0] : bits.word[1])
                                        : (word == 2 ? bits.word[2] : bits.word[3]);
        result.at[own + i] = T::Widen(T::Narrow(drawn >= threshold ? x.at[own + i] * scale : 0));
      }
    });
    return result;
  }

 private:
  template <class T>
  struct alignas(kPack * sizeof(typename T::Stored) < 16 ? kPack * sizeof(typename T::Stored) : 16)
      Pack {
    typename T::Stored at[kPack];
  };

  template <class T>
  static const typename T::Stored* In(const void* tensor) {
    return static_cast<const typename T::Stored*>(tensor);
  }

  template <class T>
  static void Put(const Tile& tile, int own, typename T::Stored* to) {
    Pack<T> pack;
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack.at[i] = T::Narrow(tile.at[own + i]);
    *reinterpret_cast<Pack<T>*>(to) = pack;
  }

  static unsigned lane() { return threadIdx.x % kLanes; }
  static unsigned group() { return threadIdx.x / kLanes; }
  static unsigned ColumnOf(int pack) { return (pack * kLanes + lane()) * kPack; }
  unsigned row() const { return first_ + group(); }

  // Calls visit(place in the tile, place in the walk) for each pack that lies within the tensor.
  template <class Visit>
  void ForEachPack(Visit visit) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (row() < rows_ && ColumnOf(pack) < kWidth)
        visit(pack * kPack, row() * kWidth + ColumnOf(pack));
    }
  }

  template <class Visit>
  void ForEachOwn(Visit visit) const {
    ForEachPack([&](int own, unsigned) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) visit(own + i);
    });
  }

  // Every lane gets the same result.
  template <class Join>
  float OverRow(const Tile& tile, float value, Join join) const {
    ForEachOwn([&](int i) { value = join(value, tile.at[i]); });
#pragma unroll
    for (int gap = (kLanes < 32 ? kLanes : 32) / 2; gap > 0; gap /= 2)
      value = join(value, __shfl_xor_sync(~0U, value, gap));
    if constexpr (kLanes > 32) {
      __shared__ float of_warps[kGroups][kLanes / 32];
      // The last call's readers must be done.
      __syncthreads();
      if (lane() % 32 == 0) of_warps[group()][lane() / 32] = value;
      __syncthreads();
      value = of_warps[group()][0];
#pragma unroll
      for (int warp = 1; warp < kLanes / 32; ++warp) value = join(value, of_warps[group()][warp]);
    }
    return value;
  }

  unsigned rows_;
  // The row of the block's first group.
  unsigned first_;
};

}  // namespace lockstep::ops::cuda

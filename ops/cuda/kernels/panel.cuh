#pragma once

#include "ops/cuda/kernels/matrices.cuh"

namespace lockstep::ops::cuda {

// Copies to shared memory: in the background from sm_80 on, and at once before that.
template <int kWidth>
__device__ void StartCopy(Source from, float* to) {
#if __CUDA_ARCH__ >= 800
  const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(from.address),
               "n"(4 * kWidth), "r"(from.exists ? 4 * kWidth : 0));
#else
  Store(from.exists ? Load<kWidth>(from.address) : Pack<kWidth>{}, to);
#endif
}

__device__ inline void EndCopyGroup() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of the block's groups of copies but the latest few.
template <int kLatest>
__device__ void AwaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kLatest) : "memory");
#endif
  __syncthreads();
}

// One operand of a tile in shared memory: kDepth terms for each of kSide rows or columns, of which
// a thread multiplies kShare. It keeps the layout of its matrix, where the terms of a sum lie along
// a line if kTermsAlongLines, and across lines otherwise.
template <int kSide, int kShare, int kDepth, bool kTermsAlongLines>
struct Panel {
  static constexpr int kSharers = kSide / kShare;
  static constexpr int kLines = kTermsAlongLines ? kSide : kDepth;
  static constexpr int kSpots = kTermsAlongLines ? kDepth : kSide;
  // The padding puts neighbouring lines in different banks.
  static constexpr int kPitch = kSpots + (kTermsAlongLines ? 4 : 0);
  static constexpr int kFloats = kLines * kPitch;

  // Which row or column is a sharer's `i`th.
  __device__ static int Owned(int sharer, int i) {
    return kTermsAlongLines ? i * kSharers + sharer : (i / 4 * kSharers + sharer) * 4 + i % 4;
  }

  template <int kThreads, class Matrix>
  __device__ static void Fetch(const Matrix& matrix, const float* tensor, int first, int term,
                               float* panel) {
    const int line = kTermsAlongLines ? first : term;
    const int spot = kTermsAlongLines ? term : first;
    if (matrix.packed) {
      FetchPacks<kThreads, 4>(matrix, tensor, line, spot, panel);
    } else {
      FetchPacks<kThreads, 1>(matrix, tensor, line, spot, panel);
    }
  }

  // Four terms of each of a sharer's rows or columns.
  __device__ static void Read(const float* panel, int sharer, int term, float (&to)[kShare][4]) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      if constexpr (kTermsAlongLines) {
        const Four terms = Load<4>(panel + Owned(sharer, i) * kPitch + term);
        for (int j = 0; j < 4; ++j) to[i][j] = terms[j];
      } else {
        const int first = i / 4 * 4;
        const Four owned = Load<4>(panel + (term + i % 4) * kPitch + Owned(sharer, first));
        for (int j = 0; j < 4; ++j) to[first + j][i % 4] = owned[j];
      }
    }
  }

 private:
  template <int kThreads, int kWidth, class Matrix>
  __device__ static void FetchPacks(const Matrix& matrix, const float* tensor, int first_line,
                                    int first_spot, float* panel) {
    constexpr int kPacksInLine = kSpots / kWidth;
    constexpr int kLinesAtOnce = kThreads / kPacksInLine;
    static_assert(kThreads % kPacksInLine == 0 && kLines % kLinesAtOnce == 0);
    const int spot = threadIdx.x % kPacksInLine * kWidth;
    const auto along = matrix.Spot(first_spot + spot);
    // Unrolling the narrow form would cost the wide one its registers.
#pragma unroll(kWidth == 4 ? kLines / kLinesAtOnce : 2)
    for (int i = 0; i < kLines / kLinesAtOnce; ++i) {
      const int line = i * kLinesAtOnce + threadIdx.x / kPacksInLine;
      StartCopy<kWidth>(matrix.Find(tensor, matrix.Line(first_line + line), along),
                        panel + line * kPitch + spot);
    }
  }
};

}  // namespace lockstep::ops::cuda

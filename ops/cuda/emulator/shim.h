#pragma once

// What nvcc gives a kernel, for a host compiler. The kernels then take their path for sm_75.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/cuda/emulator/threads.h"

// One block runs at a time.
#undef __shared__
#define __shared__ static
#undef __launch_bounds__
#define __launch_bounds__(threads)
#undef __grid_constant__
#define __grid_constant__

#define threadIdx (::lockstep::emulator::position.thread)
#define blockIdx (::lockstep::emulator::position.block)

namespace lockstep::ops::cuda {

using emulator::DynamicShared;
using std::isnan;

inline const dim3& blockDim = emulator::position.block_size;
inline const dim3& gridDim = emulator::position.grid_size;

inline int min(int a, int b) { return std::min(a, b); }
inline int max(int a, int b) { return std::max(a, b); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fsqrt_rn(float a) { return std::sqrt(a); }

inline void __syncthreads() { emulator::AwaitBlock(); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int gap) {
  return std::bit_cast<T>(
      emulator::Shuffle(mask, std::bit_cast<uint32_t>(value), threadIdx.x % 32 ^ gap));
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int gap) {
  return std::bit_cast<T>(
      emulator::Shuffle(mask, std::bit_cast<uint32_t>(value), threadIdx.x % 32 + gap));
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute name, int value) {
  return ::cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), name, value);
}

// Takes the place of the toolkit's, which passes on no sizes by which the arguments could be
// copied.
template <class... Parameters, class... Arguments>
cudaError_t LaunchOnHost(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                         const Arguments&... arguments) {
  static_assert((sizeof(Arguments) + ...) <= 4096, "a kernel's parameters have a limit");
  return emulator::Launch(*config, reinterpret_cast<const void*>(kernel),
                          [=] { kernel(arguments...); });
}

}  // namespace lockstep::ops::cuda

#define cudaLaunchKernelEx LaunchOnHost

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "base/math.h"
#include "ops/core/function.h"
#include "ops/cuda/kernels/launch_context.h"

namespace lockstep::ops::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;

// Neighbouring elements that move in one instruction.
template <int kWidth, class T = float>
struct alignas(kWidth * sizeof(T) < 16 ? kWidth * sizeof(T) : 16) Pack {
  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }

  T values[kWidth];
};

using Four = Pack<4>;

template <int kWidth, class T>
__device__ Pack<kWidth, T> Load(const T* from) {
  return *reinterpret_cast<const Pack<kWidth, T>*>(from);
}

template <int kWidth, class T>
__device__ void Store(Pack<kWidth, T> pack, T* to) {
  *reinterpret_cast<Pack<kWidth, T>*>(to) = pack;
}

struct Division {
  int quotient;
  int remainder;
};

__device__ inline Division Divide(int number, const Divisor& by) {
  const int quotient = (__umulhi(number, by.multiplier) + number) >> by.shift;
  return {quotient, number - quotient * by.value};
}

// Unlike fmaxf, it keeps a NaN.
__device__ inline float Rectify(float value, bool relu = true) {
  return relu && value < 0 ? 0 : value;
}

// Out of line, since the cases are many and their callers are unrolled.
__device__ __attribute__((noinline)) inline float AnyValue(Function f, float x) {
  return ValueOf(f, x);
}
__device__ __attribute__((noinline)) inline float AnySlope(Function f, float x) {
  return SlopeOf(f, x);
}

__device__ inline float Activate(Function f, float x) {
  if (f.kind == Function::Kind::kSilu) return x * Logistic(x);
  const bool relu = f.kind == Function::Kind::kRelu;
  return relu || f.kind == Function::Kind::kIdentity ? Rectify(x, relu) : AnyValue(f, x);
}

__device__ inline float ActivationGradient(Function f, float dy, float x) {
  if (f.kind == Function::Kind::kIdentity) return dy;
  if (f.kind == Function::Kind::kSilu) return dy * SlopeOf({Function::Kind::kSilu}, x);
  return dy * (f.kind == Function::Kind::kRelu ? static_cast<float>(x > 0) : AnySlope(f, x));
}

struct PlainActivation {
  __device__ float Value(float x) const { return Rectify(x, relu); }
  __device__ float Gradient(float dy, float x) const {
    return dy * static_cast<float>(!relu || x > 0);
  }

  bool relu;
};

struct AnyActivation {
  __device__ float Value(float x) const { return Activate(function, x); }
  __device__ float Gradient(float dy, float x) const { return ActivationGradient(function, dy, x); }

  Function function;
};

// Calls body(f) in one of two copies. That for no activation or a ReLU has no branch in its loops.
template <class Body>
__device__ void Specialised(Function f, Body body) {
  const bool relu = f.kind == Function::Kind::kRelu;
  if (!relu && f.kind != Function::Kind::kIdentity) return body(AnyActivation{f});
  body(PlainActivation{relu});
}

// Elements of a tensor of T, as floats.
template <int kWidth, class T>
__device__ Pack<kWidth> Read(const void* tensor, int index) {
  const Pack<kWidth, T> stored = Load<kWidth>(static_cast<const T*>(tensor) + index);
  Pack<kWidth> values;
  for (int i = 0; i < kWidth; ++i) values[i] = static_cast<float>(stored[i]);
  return values;
}

template <class T, int kWidth>
__device__ void Write(Pack<kWidth> values, void* tensor, int index) {
  Pack<kWidth, T> stored;
  for (int i = 0; i < kWidth; ++i) stored[i] = T(values[i]);
  Store(stored, static_cast<T*>(tensor) + index);
}

// Calls start(T()) with the T that holds an activation of this type.
template <class Starter>
cudaError_t WithElement(DType dtype, Starter start) {
  if (dtype == DType::kBf16) return start(__nv_bfloat16());
  return dtype == DType::kF16 ? start(__half()) : start(float());
}

template <class T = float, int kWidth>
__device__ Pack<kWidth> Masked(Pack<kWidth> values, const float* mask, int index) {
  if (mask == nullptr) return values;
  const Pack<kWidth> gate = Read<kWidth, T>(mask, index);
  for (int i = 0; i < kWidth; ++i) values[i] = gate[i] > 0 ? values[i] : 0;
  return values;
}

__device__ inline int ThreadInGrid() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Joins the values of all of a block's threads, and gives each the result.
template <int kThreads, class Join>
__device__ float OverBlock(float value, Join join) {
  __shared__ float of_warps[kThreads / kWarp];
  for (int gap = kWarp / 2; gap > 0; gap /= 2)
    value = join(value, __shfl_xor_sync(~0U, value, gap));
  // The last call's readers must be done.
  __syncthreads();
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warps[0];
  for (int warp = 1; warp < kThreads / kWarp; ++warp) value = join(value, of_warps[warp]);
  return value;
}

#ifdef __CUDACC__
// What Start set aside. Where the kernels are compiled for the host, the emulator supplies this.
__device__ inline float* DynamicShared() {
  extern __shared__ __align__(16) float shared[];
  return shared;
}
#endif

// Every kernel is a Body: a struct of sizes with kThreads, and a call operator that takes one
// branch's pointers.
template <class Body>
__global__ void __launch_bounds__(Body::kThreads)
    Run(const __grid_constant__ Body body, const __grid_constant__ Branches branches) {
#if __CUDA_ARCH__ >= 900
  // This kernel may have started early. It touches no memory until the one before it is done, and
  // then lets the next one start early in turn.
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  body(branches.at[blockIdx.z]);
}

template <class Body>
cudaError_t Start(const Body& body, LaunchContext& context, int64_t blocks_x, int64_t blocks_y = 1,
                  int shared_bytes = 0) {
  if (shared_bytes > 0) {
    const cudaError_t error =
        cudaFuncSetAttribute(Run<Body>, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    if (error != cudaSuccess) return error;
  }
  const cudaLaunchConfig_t config =
      context.Configure(blocks_x, blocks_y, Body::kThreads, shared_bytes);
  return cudaLaunchKernelEx(&config, Run<Body>, body, context.branches);
}

}  // namespace lockstep::ops::cuda

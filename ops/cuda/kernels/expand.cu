#include <algorithm>

#include "ops/cuda/kernels/device.cuh"
#include "ops/cuda/kernels/expand.h"

namespace lockstep::ops::cuda {
namespace {

__device__ void CopyBytes(const char* from, char* to, int64_t bytes) {
  const bool aligned =
      (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % 16 == 0;
  const int64_t packs = aligned ? bytes / 16 : 0;
  const int threads = gridDim.x * blockDim.x;
  for (int64_t i = ThreadInGrid(); i < packs; i += threads) {
    reinterpret_cast<int4*>(to)[i] = reinterpret_cast<const int4*>(from)[i];
  }
  for (int64_t i = 16 * packs + ThreadInGrid(); i < bytes; i += threads) to[i] = from[i];
}

// The floats move as integers, so no mode of the GPU can change them. Both sides are padded, so the
// last four need not all be elements.
__device__ void Expand(const uint32_t* tables, unsigned elements, unsigned channels, uint32_t* to) {
  const auto* codes = reinterpret_cast<const uint8_t*>(tables + 256 * channels);
  const unsigned threads = gridDim.x * blockDim.x;
  for (unsigned first = 4 * ThreadInGrid(); first < elements; first += 4 * threads) {
    const Pack<4, uint8_t> four = Load<4>(codes + first);
    Pack<4, uint32_t> values;
    unsigned channel = first % channels;
    for (int i = 0; i < 4; ++i) {
      values[i] = first + i < elements ? tables[256 * channel + four[i]] : 0;
      channel = channel + 1 == channels ? 0 : channel + 1;
    }
    Store(values, to + first);
  }
}

__global__ void MakeCopies(const __grid_constant__ DeviceCopies copies) {
  const DeviceCopy& copy = copies.list[blockIdx.y];
  CopyBytes(copy.from, copy.to, copy.bytes);
  if (copy.elements == 0) return;
  Expand(reinterpret_cast<const uint32_t*>(copy.from + copy.bytes), copy.elements, copy.channels,
         reinterpret_cast<uint32_t*>(copy.to + copy.bytes));
  CopyBytes(copy.from + copy.tail_from, copy.to + copy.tail_to, copy.tail_bytes);
}

}  // namespace

cudaError_t StartCopies(const DeviceCopies& copies, cudaStream_t stream) {
  int64_t largest = 1;
  for (int i = 0; i < copies.count; ++i)
    largest = std::max(largest, copies.list[i].tail_to + copies.list[i].tail_bytes);
  const int64_t blocks = std::min<int64_t>(CeilDiv(largest, 16 * kBlock), 1024);
  const cudaLaunchConfig_t config = {
      .gridDim = dim3(blocks, copies.count), .blockDim = dim3(kBlock), .stream = stream};
  return cudaLaunchKernelEx(&config, MakeCopies, copies);
}

}  // namespace lockstep::ops::cuda

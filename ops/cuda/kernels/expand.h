#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace lockstep::ops::cuda {

// A copy within a device. On the way, one run of bytes may become floats, as ops::ByteCoding says.
struct DeviceCopy {
  const char* from;
  char* to;
  // These are copied as they are, and come before the run.
  int64_t bytes;
  // Of the run. If there is one, it starts on a multiple of 16 bytes on both sides.
  int elements = 0;
  int channels = 0;
  // What follows the run is copied too: where it starts on each side, and its size.
  int64_t tail_from = bytes;
  int64_t tail_to = bytes;
  int64_t tail_bytes = 0;
};

// Copies that do not depend on each other, made by one launch.
struct DeviceCopies {
  static constexpr int kCapacity = 16;

  DeviceCopy list[kCapacity];
  int count = 0;
};

cudaError_t StartCopies(const DeviceCopies& copies, cudaStream_t stream);

}  // namespace lockstep::ops::cuda

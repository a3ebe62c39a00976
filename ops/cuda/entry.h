#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/core/backend.h"

// What the program and liblockstep_cuda.so agree on. They must come from the same build.

namespace lockstep::ops::cuda {

// Who computes convolutions and linear layers. It changes rounding, and so the fingerprint.
enum class Products : uint8_t {
  // cuDNN and cuBLASLt for large ones, and our kernels for small ones.
  kByShape,
  // The libraries for all, so that tests reach them with small shapes.
  kLibraries,
};

struct Options {
  // As CUDA counts them, so after CUDA_VISIBLE_DEVICES.
  int device_index = 0;
  int parallel_branches = 8;
  Products products = Products::kByShape;
};

using BackendOrError = absl::StatusOr<std::unique_ptr<Backend>>;

struct Gpu {
  std::string name;
  int64_t bytes;
  // 90 for sm_90.
  int capability;
  // As NVML writes it.
  std::string uuid;
};

struct GpuInventory {
  // In CUDA's order.
  std::vector<Gpu> gpus;
  // Their names and versions.
  std::string libraries;
};

// The library's only exported symbols.
extern "C" void LockstepSurveyGpus(absl::StatusOr<GpuInventory>& result);
extern "C" void LockstepNewCudaBackend(const Options& options, BackendOrError& result);

}  // namespace lockstep::ops::cuda

#pragma once

#include <functional>
#include <string>

#include "ops/cuda/kernels/pointers.h"
#include "ops/cuda/libraries/nvrtc.h"
#include "ops/cuda/runtime.h"

namespace lockstep::ops::cuda {

// Launches a generated kernel, which stays loaded while a copy of this lives.
using GeneratedKernel =
    std::function<cudaError_t(const cudaLaunchConfig_t&, const Branches&, const RowArguments&)>;

// Of the kernel called `Fused`. A GPU takes the compiled code, and the emulator the source.
absl::StatusOr<GeneratedKernel> LoadGenerated(const KernelSource& source, const std::string& cubin);

}  // namespace lockstep::ops::cuda

#include "ops/cuda/libraries/module.h"

#include <array>
#include <memory>

namespace lockstep::ops::cuda {

absl::StatusOr<GeneratedKernel> LoadGenerated(const KernelSource& /*source*/,
                                              const std::string& cubin) {
  cudaLibrary_t library = nullptr;
  RETURN_IF_ERROR(
      Check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
            "loading a generated kernel"));
  const std::shared_ptr<CUlib_st> owner(library, cudaLibraryUnload);
  cudaKernel_t kernel = nullptr;
  RETURN_IF_ERROR(
      Check(cudaLibraryGetKernel(&kernel, library, "Fused"), "finding a generated kernel"));
  // Loading it lazily, at its first launch, would wait for a collective that is in flight.
  cudaFuncAttributes attributes = {};
  RETURN_IF_ERROR(Check(cudaFuncGetAttributes(&attributes, kernel), "loading a generated kernel"));
  return [owner, kernel](const cudaLaunchConfig_t& config, Branches branches, RowArguments rows) {
    std::array<void*, 2> arguments = {&branches, &rows};
    return cudaLaunchKernelExC(&config, kernel, arguments.data());
  };
}

}  // namespace lockstep::ops::cuda

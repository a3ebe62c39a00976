#include "worker/device.h"

#include "job/recipe.h"
#include "ops/cpu/backend.h"
#include "ops/cuda/loader.h"

namespace lockstep::worker {

absl::StatusOr<std::unique_ptr<ops::Backend>> OpenDevice(const std::string& device, int threads,
                                                         std::string& note) {
  ASSIGN_OR_RETURN(const job::DeviceChoice choice, job::ParseDevice(device));
  using enum job::DeviceChoice::Kind;
  if (choice.kind != kCpu) {
    absl::StatusOr<std::unique_ptr<ops::Backend>> gpu = ops::cuda::LoadBackend(choice.index);
    if (!absl::IsUnavailable(gpu.status())) return gpu;
    if (choice.kind == kCuda) {
      return BadInput("device: ", gpu.status().message(), "; use `device: cpu` or `auto`");
    }
    note = absl::StrCat("using the CPU: ", gpu.status().message());
  }
  return ops::cpu::NewBackend(threads);
}

}  // namespace lockstep::worker

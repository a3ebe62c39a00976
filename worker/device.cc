#include "worker/device.h"

#include "job/recipe.h"
#include "ops/cpu/backend.h"
#include "ops/cuda/loader.h"

namespace lockstep::worker {
namespace {

using Opened = absl::StatusOr<std::unique_ptr<ops::Backend>>;

Opened Open(const std::string& device, int threads, const v1::Node* slot, std::string& note) {
  ASSIGN_OR_RETURN(const job::DeviceChoice choice, job::ParseDevice(device));
  using enum job::DeviceChoice::Kind;
  if (choice.kind != kCpu) {
    Opened gpu = slot == nullptr   ? ops::cuda::LoadBackend({choice.index.value_or(0)})
                 : slot->has_gpu() ? ops::cuda::LoadBackend({slot->gpu().index()})
                                   : absl::UnavailableError(slot->why_no_gpu());
    if (!absl::IsUnavailable(gpu.status())) return gpu;
    if (choice.kind == kCuda) return NoGpuError(gpu.status().message());
    note = absl::StrCat("using the CPU: ", gpu.status().message());
  }
  if (!choice.amx) return ops::cpu::NewBackend(threads);
  Opened amx = ops::cpu::NewAmxBackend(threads);
  return amx.ok() ? std::move(amx)
                  : BadInput("device: ", amx.status().message(), "; use `device: cpu`");
}

}  // namespace

Opened OpenDevice(const std::string& device, int threads, std::string& note) {
  return Open(device, threads, nullptr, note);
}

Opened OpenDevice(const std::string& device, int threads, const v1::Node& slot, std::string& note) {
  return Open(device, threads, &slot, note);
}

absl::Status NoGpuError(std::string_view why) {
  return BadInput("device: ", why, "; use `device: cpu` or `auto`");
}

}  // namespace lockstep::worker

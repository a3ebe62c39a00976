#include "rpc/usage_meter.h"

#include <unistd.h>

#include <utility>

#include "telemetry/machine.h"

namespace lockstep::rpc {

const v1::NodeUsage& UsageMeter::Read(const v1::Node& node, pid_t trainer) {
  // The kernel counts in hundredths of a second.
  constexpr double kShortestSeconds = 0.5;
  const double seconds = Seconds(Now() - read_at_);
  if (seconds < kShortestSeconds) return usage_;
  read_at_ = Now();
  usage_.Clear();
  const std::map<pid_t, double> before = std::exchange(cpu_seconds_, {});
  for (const pid_t pid : {getpid(), trainer}) {
    const std::optional<telemetry::ProcessUse> use = telemetry::UseOfProcess(pid);
    if (!use) continue;
    cpu_seconds_[pid] = use->cpu_seconds;
    usage_.set_memory_bytes(usage_.memory_bytes() + use->resident_bytes);
    if (before.contains(pid))
      usage_.set_cores(usage_.cores() + (use->cpu_seconds - before.at(pid)) / seconds);
  }
  const telemetry::GpuUse gpu =
      node.has_gpu() ? telemetry::UseOfGpu(node.gpu().uuid()) : telemetry::GpuUse();
  if (gpu.utilization) usage_.set_gpu_utilization(*gpu.utilization);
  if (gpu.used_bytes) usage_.set_gpu_memory_bytes(*gpu.used_bytes);
  return usage_;
}

}  // namespace lockstep::rpc

#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "telemetry/metrics.h"

namespace lockstep::telemetry {

struct ProcessUse {
  // In user and system mode.
  double cpu_seconds = 0;
  int64_t resident_bytes = 0;
};

// Nothing if it has gone.
std::optional<ProcessUse> UseOfProcess(pid_t pid);

// By all processes.
struct GpuUse {
  // The share of the time that a kernel ran.
  std::optional<double> utilization;
  std::optional<int64_t> used_bytes;
  std::optional<int64_t> total_bytes;
};

// Nothing is known on a machine without NVML.
GpuUse UseOfGpu(const std::string& uuid);

// The whole machine's processors and memory.
void SampleHost(Samples& samples);

// One process's, as series whose names start with `prefix`. Nothing if it has gone.
void SampleProcess(pid_t pid, const std::string& prefix, const Labels& labels, Samples& samples);

// Each GPU's use, memory and power. Nothing on a machine without NVML. NVML numbers GPUs in another
// order than CUDA, so the label `gpu` comes from `cuda_indices`, by UUID, and the others have none.
void SampleGpus(const std::map<std::string, int>& cuda_indices, Samples& samples);

}  // namespace lockstep::telemetry

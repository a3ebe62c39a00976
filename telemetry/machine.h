#pragma once

#include <sys/types.h>

#include "telemetry/metrics.h"

namespace lockstep::telemetry {

// The whole machine's processors and memory.
void SampleHost(Samples& samples);

// One process's, as series whose names start with `prefix`. Nothing if it has gone.
void SampleProcess(pid_t pid, const std::string& prefix, const Labels& labels, Samples& samples);

// Each GPU's use, memory and power. Nothing on a machine without NVML.
void SampleGpus(Samples& samples);

}  // namespace lockstep::telemetry

#pragma once

#include <cstdint>
#include <string_view>

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"
#include "ops/update_math.h"

// What a completed job means, in the engine's terms.

namespace lockstep::job {

inline constexpr int64_t kMaxShards = 16384;

// In a full batch. A job can use no more workers than this.
int64_t ShardsInBatch(const v1::JobSpec& spec);

ops::UpdateRule UpdateRuleOf(const v1::OptimizerSpec& optimizer);

// `epoch` counts from 0.
double LearningRate(const v1::JobSpec& spec, int64_t epoch);

struct DeviceChoice {
  enum class Kind : uint8_t { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  int index = 0;
};

absl::StatusOr<DeviceChoice> ParseDevice(std::string_view device);

}  // namespace lockstep::job

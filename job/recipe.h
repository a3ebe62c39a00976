#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"
#include "ops/core/precision.h"
#include "ops/optim/update_math.h"

// What a completed job means, in the engine's terms.

namespace lockstep::job {

inline constexpr int64_t kMaxShards = 16384;

// In a full batch.
int64_t ShardsInBatch(const v1::JobSpec& spec);

// Its workers each take whole steps, on weights that may lack the steps of others.
bool IsAsynchronous(const v1::JobSpec& spec);

// workers.min and workers.max, but no more than the job has work for.
int64_t FewestWorkers(const v1::JobSpec& spec);
int64_t MaxWorkers(const v1::JobSpec& spec);

// The setting that gives the guarantee up, or "".
std::string WhyNotReproducible(const v1::JobSpec& spec);

ops::Precision PrecisionOf(const v1::JobSpec& spec);
ops::UpdateRule UpdateRuleOf(const v1::JobSpec& spec);

// Its loss needs a weight for each class of each sample, not only a label.
bool HasSoftTargets(const v1::JobSpec& spec);

// It has model.weights or model.pretrained, or imports its model.
bool StartsFromAFile(const v1::JobSpec& spec);

// It has model.onnx or model.program. The model then travels with every file of its weights.
bool ImportsItsModel(const v1::JobSpec& spec);
std::string ImportedField(const v1::JobSpec& spec);
const std::string& ImportedFile(const v1::JobSpec& spec);

// Its model is a transformer that a config.json describes, and its data is text.
bool IsOnText(const v1::JobSpec& spec);
inline bool IsCausalLm(const v1::JobSpec& spec) { return spec.task() == "causal_lm"; }

// Whether log.track is on, as it is for a job from before that key.
inline bool IsTracked(const v1::JobSpec& spec) {
  return !spec.log().has_track() || spec.log().track();
}

struct DeviceChoice {
  enum class Kind : uint8_t { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  // Of `cuda:N`.
  std::optional<int> index;
  // Of `cpu:amx`.
  bool amx = false;
};

absl::StatusOr<DeviceChoice> ParseDevice(std::string_view device);

}  // namespace lockstep::job

#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"
#include "model/tensor_stream.h"

// Low-rank adapters (Hu et al., 2021), with PEFT's names for their tensors.
namespace lockstep::model {

// The layer that has this weight.
std::string LayerOf(const std::string& weight);

// The down and up projections of that layer's adapter.
inline std::string DownName(const std::string& weight) {
  return LayerOf(weight) + ".lora_A.weight";
}
inline std::string UpName(const std::string& weight) { return LayerOf(weight) + ".lora_B.weight"; }

inline double ScaleOf(const v1::Lora& lora) { return lora.alpha() / lora.r(); }

bool IsTarget(const v1::Lora& lora, const std::string& weight);

// Fails for a target that names none of these weights, which are those of the linear layers.
absl::Status CheckTargets(const v1::Lora& lora, std::span<const std::string> weights);

// Reads as `reader` does, but with its adapter added to each weight. The tensors must outlive it.
TensorReader WithAdaptersMerged(const v1::Lora& lora, std::span<const StateTensor> tensors,
                                TensorReader reader);

}  // namespace lockstep::model

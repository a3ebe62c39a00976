#pragma once

#include <functional>
#include <string>

#include "model/weights.h"

// What the writer and the readers of checkpoints share.
namespace lockstep::train {

// A later version must read every earlier one. Format 2 added fields to the manifest, 3 more of
// them and any ONNX model, 4 a fingerprint of all of the data, 5 named metrics and any captured
// program, 6 the hashes of the run's states, 7 adapters without their base, 8 a moving average and
// a table's columns, and 9 a checksum that several writers can make together.
inline constexpr int kCheckpointFormat = 9;
inline constexpr char kVersionKey[] = "lockstep.checkpoint";
inline constexpr char kManifestKey[] = "lockstep.manifest";
inline constexpr char kChecksumKey[] = "lockstep.sha256";
inline constexpr std::string_view kMomentPrefix = "optimizer.";
inline constexpr std::string_view kAverageSuffix = ".ema";

// As in the state of PyTorch's optimizers. Any moving average follows the rule's moments.
std::string MomentName(const model::StateTensor& tensor, size_t index, const ops::UpdateRule& rule);

// `contents` gives what stands for a tensor's bytes: their CRC-32C in decimal, or before format 9
// the bytes themselves.
std::string Checksum(const model::Metadata& metadata, const model::TensorSources& tensors,
                     const std::function<void(const std::string& name, const ByteSink&)>& contents);

}  // namespace lockstep::train

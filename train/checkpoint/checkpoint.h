#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/file_bytes.h"
#include "data/fingerprint.h"
#include "lockstep/v1/checkpoint.pb.h"
#include "model/weights.h"

// A checkpoint is one safetensors file: the model's tensors as in model.safetensors, the
// optimizer's as `optimizer.TENSOR.MOMENT`, and a manifest and a checksum in its metadata. Reading
// a damaged one fails with DATA_LOSS.

namespace lockstep::train {

// What must be the same on every worker for the guarantee to hold, by name.
using Traits = std::map<std::string, std::string>;

// A checkpoint whose checksum has been verified. Its tensors point into its file.
struct Checkpoint {
  static absl::StatusOr<Checkpoint> Open(std::string_view file);
  // One of the optimizer's rows.
  absl::Status LoadMoment(const model::Program& model, size_t row,
                          const model::TensorWriter& writer) const;

  v1::Manifest manifest;
  model::StoredTensors weights;
  model::StoredTensors moments;
};

// This needs only the file's header, and so cannot check the tensors.
absl::StatusOr<v1::Manifest> PeekManifest(std::string_view file);
// This checks all of the file.
absl::StatusOr<v1::Manifest> VerifiedManifest(std::string_view file);

// As its job lists it, but for the hash.
v1::Checkpoint ListingOf(const v1::Manifest& manifest);

// The model's tensors in a checkpoint, as their moving average if it has one; or all those of a
// plain safetensors file.
absl::StatusOr<model::StoredTensors> WeightsIn(std::string_view file);

// Writes those weights as a model.safetensors.
absl::Status WriteWeightsIn(std::string_view checkpoint, const ByteSink& sink);

// The name by which a run's files know its starting weights, or "" if it has none.
std::string StartDigest(const FileBytes& file);

// Fails unless a checkpoint's adapters were trained on these starting weights.
absl::Status CheckSameBase(const v1::Manifest& manifest, const FileBytes& file);

// The fingerprint of the data that it was trained on, or "".
std::string StoredFingerprint(const v1::Manifest& manifest);

// Fails, naming the difference, unless the checkpoint was trained on this data.
absl::Status CheckSameData(const v1::Manifest& manifest, const v1::JobSpec& spec,
                           const data::Fingerprint& data);

// The provenance of a run of `spec` that resumes the checkpoint. Fails, naming the field, if it
// cannot continue it. Traits that are not known here may be left out. The data is not compared.
absl::StatusOr<v1::Provenance> ProvenanceAfter(const v1::Manifest& manifest,
                                               const v1::JobSpec& spec, const Traits& traits);

}  // namespace lockstep::train

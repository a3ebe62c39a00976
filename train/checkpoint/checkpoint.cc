#include "train/checkpoint/checkpoint.h"

#include <utility>

#include <absl/crc/crc32c.h>
#include <absl/strings/numbers.h>
#include <google/protobuf/json/json.h>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "data/source.h"
#include "job/changes.h"
#include "job/complete.h"
#include "job/metrics.h"
#include "job/recipe.h"
#include "train/checkpoint/format.h"

namespace lockstep::train {
namespace {

// Up to format 4, a manifest had fields for a classifier's accuracies.
std::string WithNamedMetrics(const std::string& manifest) try {
  // Protobuf refuses JSON that is nested so deeply that `dump` would overflow the stack.
  if (v1::Manifest known; !google::protobuf::json::JsonStringToMessage(
                               manifest, &known, {.ignore_unknown_fields = true})
                               .ok())
    return manifest;
  nlohmann::json all = nlohmann::json::parse(manifest);
  const auto move = [](nlohmann::json& from, const std::string& prefix) {
    for (const char* name : {"top1", "top5"}) {
      from[prefix + "metrics"][name] = from.value(prefix + name, 0.0);
      from.erase(prefix + name);
    }
  };
  nlohmann::json& progress = all.at("progress");
  move(progress, "train_");
  if (progress.contains("eval")) move(progress["eval"], "");
  return all.dump();
} catch (const nlohmann::json::exception&) {
  return manifest;
}

std::string ChecksumOf(const model::Metadata& metadata, const model::StoredTensors& tensors) {
  int version = 0;
  const bool has_crcs = absl::SimpleAtoi(metadata.at(kVersionKey), &version) && version >= 9;
  return Checksum(metadata, model::SourcesOf(tensors),
                  [&](const std::string& name, const ByteSink& sink) {
                    absl::crc32c_t crc{0};
                    const auto extend = [&](std::string_view bytes) {
                      crc = absl::ExtendCrc32c(crc, bytes);
                      return absl::OkStatus();
                    };
                    StreamBytes(tensors.at(name).bytes, has_crcs ? extend : sink).IgnoreError();
                    if (has_crcs) sink(absl::StrCat(static_cast<uint32_t>(crc))).IgnoreError();
                  });
}

template <class T>
absl::StatusOr<T> Damaged(absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return absl::DataLossError(result.status().message());
}

absl::StatusOr<v1::Manifest> ManifestIn(model::Metadata& metadata) {
  int version = 0;
  if (!absl::SimpleAtoi(metadata[kVersionKey], &version) || version < 1) {
    return absl::DataLossError("is not a checkpoint");
  }
  if (version > kCheckpointFormat) {
    return BadInput("has format ", version, ", from a later version of lockstep");
  }
  v1::Manifest manifest;
  const std::string& json = metadata[kManifestKey];
  if (!google::protobuf::json::JsonStringToMessage(version < 5 ? WithNamedMetrics(json) : json,
                                                   &manifest)
           .ok() ||
      manifest.progress().steps() < 0 || !job::Complete(*manifest.mutable_spec()).ok()) {
    return absl::DataLossError("has a manifest that cannot be read");
  }
  return manifest;
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(std::string_view file) {
  ASSIGN_OR_RETURN(model::Metadata metadata, Damaged(model::ParseSafetensorsMetadata(file)));
  Checkpoint checkpoint;
  ASSIGN_OR_RETURN(checkpoint.manifest, ManifestIn(metadata));
  ASSIGN_OR_RETURN(const model::StoredTensors tensors, Damaged(model::ParseSafetensors(file)));
  if (ChecksumOf(metadata, tensors) != metadata[kChecksumKey]) {
    return absl::DataLossError("does not match its checksum");
  }
  for (const auto& entry : tensors) {
    (entry.first.starts_with(kMomentPrefix) ? checkpoint.moments : checkpoint.weights)
        .insert(entry);
  }
  return checkpoint;
}

absl::Status Checkpoint::LoadMoment(const model::Program& model, size_t row,
                                    const model::TensorWriter& writer) const {
  const ops::UpdateRule rule = job::UpdateRuleOf(manifest.spec());
  for (const model::StateTensor& tensor : model.tensors()) {
    if (!tensor.trained) continue;
    const std::string name = MomentName(tensor, row, rule);
    if (!moments.contains(name)) return BadInput("lacks ", Quoted(name));
    RETURN_IF_ERROR(
        At(name, ImportTensor(tensor, moments.at(name), model::NonFinite::kAllow, writer)));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Manifest> PeekManifest(std::string_view file) {
  ASSIGN_OR_RETURN(model::Metadata metadata, Damaged(model::ParseSafetensorsMetadata(file)));
  return ManifestIn(metadata);
}

absl::StatusOr<v1::Manifest> VerifiedManifest(std::string_view file) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(file));
  return std::move(checkpoint.manifest);
}

v1::Checkpoint ListingOf(const v1::Manifest& manifest) {
  const v1::Progress& progress = manifest.progress();
  v1::Checkpoint listing;
  listing.set_steps(progress.steps());
  listing.set_only_as_best(manifest.only_as_best());
  if (progress.has_eval() && manifest.evaluated_at() == progress.steps()) {
    const job::Objective objective = job::BestBy(manifest.spec(), progress.eval());
    listing.set_best_by(objective.metric);
    listing.set_score(objective.ScoreOf(progress.eval()));
  }
  return listing;
}

absl::StatusOr<model::StoredTensors> WeightsIn(std::string_view file) {
  ASSIGN_OR_RETURN(const model::Metadata metadata, model::ParseSafetensorsMetadata(file));
  if (!metadata.contains(kVersionKey)) return model::ParseSafetensors(file);
  absl::StatusOr<Checkpoint> contents = Checkpoint::Open(file);
  RETURN_IF_ERROR(AsBadInput(contents.status()));
  for (auto& [name, tensor] : contents->weights) {
    const auto average = contents->moments.find(absl::StrCat(kMomentPrefix, name, kAverageSuffix));
    if (average != contents->moments.end()) tensor = average->second;
  }
  return std::move(contents->weights);
}

absl::Status WriteWeightsIn(std::string_view checkpoint, const ByteSink& sink) {
  ASSIGN_OR_RETURN(const model::StoredTensors weights, WeightsIn(checkpoint));
  ASSIGN_OR_RETURN(model::Metadata metadata, model::ParseSafetensorsMetadata(checkpoint));
  std::erase_if(metadata, [](const auto& entry) {
    return entry.first != model::kOnnxKey && entry.first != model::kProgramKey &&
           entry.first != model::kBaseKey;
  });
  return model::WriteSafetensors(model::SourcesOf(weights), metadata, sink);
}

std::string StartDigest(const FileBytes& file) { return file.empty() ? "" : file.sha256(); }

absl::Status CheckSameBase(const v1::Manifest& manifest, const FileBytes& file) {
  if (StartDigest(file) == manifest.start_weights_sha256()) return absl::OkStatus();
  return BadInput(
      "model: its weights are not those that the checkpoint's adapters were trained on");
}

std::string StoredFingerprint(const v1::Manifest& manifest) {
  const auto data = manifest.traits().find("data");
  return data == manifest.traits().end() ? "" : data->second;
}

absl::Status CheckSameData(const v1::Manifest& manifest, const v1::JobSpec& spec,
                           const data::Fingerprint& data) {
  const std::string was = StoredFingerprint(manifest);
  if (was.empty() || data.Matches(was)) return absl::OkStatus();
  const bool is_sampled = data::Fingerprint::IsSampled(was);
  const std::vector then(manifest.inputs().classes().begin(), manifest.inputs().classes().end());
  const auto classes = [&](const std::vector<std::string>& names) {
    const bool says = manifest.has_inputs() && then != data.class_names && !names.empty();
    return says ? Printable(", in the classes " + FirstFew(names)) : "";
  };
  return BadInput(
      data::SourceField(spec.data()), ": has ", is_sampled ? data.sampled : data.text,
      classes(data.class_names), ", but the checkpoint was trained on ", Printable(was),
      classes(then),
      spec.data().has_path()
          ? "; if the files are the same, its release may have read other splits, labels or formats"
          : "",
      "; to take only its weights, give it as model.weights");
}

absl::StatusOr<v1::Provenance> ProvenanceAfter(const v1::Manifest& manifest,
                                               const v1::JobSpec& spec, const Traits& traits) {
  const int64_t steps = manifest.progress().steps();
  v1::Provenance provenance = manifest.provenance();
  ASSIGN_OR_RETURN(const auto changes, job::ChangesOnResume(manifest.spec(), spec, steps));
  for (const std::string& change : changes) provenance.add_changes(change);
  std::string lost = job::WhyNotReproducible(spec);
  for (const auto& [name, was] : manifest.traits()) {
    const auto is = traits.find(name);
    if (name == "data" || is == traits.end() || is->second == was) continue;
    lost = absl::StrCat("the ", name, " changed at step ", steps, ", from ", Printable(was));
  }
  if (provenance.guarantee_lost().empty()) provenance.set_guarantee_lost(lost);
  return provenance;
}

}  // namespace lockstep::train

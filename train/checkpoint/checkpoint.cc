#include "train/checkpoint/checkpoint.h"

#include <array>
#include <cmath>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <google/protobuf/json/json.h>
#include <nlohmann/json.hpp>

#include "base/sha256.h"
#include "base/text.h"
#include "data/source.h"
#include "job/changes.h"
#include "job/complete.h"
#include "job/metrics.h"
#include "job/recipe.h"

namespace lockstep::train {
namespace {

// A later version must read every earlier one. Format 2 added fields to the manifest, 3
// more of them and any ONNX model, 4 a fingerprint of all of the data, 5 named metrics and any
// captured program, 6 the hashes of the run's states, 7 adapters without their base, and 8 a moving
// average and a table's columns.
constexpr int kFormatVersion = 8;
constexpr char kVersionKey[] = "lockstep.checkpoint";
constexpr char kManifestKey[] = "lockstep.manifest";
constexpr char kChecksumKey[] = "lockstep.sha256";
constexpr std::string_view kMomentPrefix = "optimizer.";
constexpr std::string_view kAverageSuffix = ".ema";

// As in the state of PyTorch's optimizers.
std::string MomentName(const model::StateTensor& tensor, size_t index,
                       const ops::UpdateRule& rule) {
  using enum ops::OptimizerKind;
  if (std::cmp_equal(index, rule.moments()))
    return absl::StrCat(kMomentPrefix, tensor.name, kAverageSuffix);
  std::array names = {"exp_avg", "exp_avg_sq"};
  if (rule.kind == kSgd || (rule.kind == kMuon && tensor.rows > 0)) names[0] = "momentum_buffer";
  if (rule.kind == kRmsprop) names = {"square_avg", rule.centered ? "grad_avg" : "momentum_buffer"};
  if (rule.kind == kAdadelta) names = {"square_avg", "acc_delta"};
  if (rule.kind == kAdagrad) names[0] = "sum";
  return absl::StrCat(kMomentPrefix, tensor.name, ".", names[index]);
}

// Up to format 4, a manifest had fields for a classifier's accuracies.
std::string WithNamedMetrics(const std::string& manifest) try {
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

std::string Checksum(const model::Metadata& metadata, const model::StoredTensors& tensors) {
  Sha256 hash;
  if (const std::string& version = metadata.at(kVersionKey); version != "1" && version != "2") {
    hash.Add(version);
  }
  for (const char* key : {kManifestKey, model::kOnnxKey, model::kProgramKey, model::kBaseKey}) {
    if (metadata.contains(key)) hash.Add(metadata.at(key));
  }
  for (const auto& [name, tensor] : tensors) {
    hash.Add(absl::StrCat("\n", name, " ", tensor.dtype, " ", ops::ToString(tensor.shape), "\n"));
    hash.Add(tensor.bytes);
  }
  return hash.Finish();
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
  if (version > kFormatVersion) {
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

struct Contents {
  v1::Manifest manifest;
  model::StoredTensors weights;
  model::StoredTensors moments;
};

absl::StatusOr<Contents> Verify(std::string_view file) {
  ASSIGN_OR_RETURN(model::Metadata metadata, Damaged(model::ParseSafetensorsMetadata(file)));
  Contents contents;
  ASSIGN_OR_RETURN(contents.manifest, ManifestIn(metadata));
  ASSIGN_OR_RETURN(const model::StoredTensors tensors, Damaged(model::ParseSafetensors(file)));
  if (Checksum(metadata, tensors) != metadata[kChecksumKey]) {
    return absl::DataLossError("does not match its checksum");
  }
  for (const auto& entry : tensors) {
    (entry.first.starts_with(kMomentPrefix) ? contents.moments : contents.weights).insert(entry);
  }
  return contents;
}

std::string StartField(const v1::JobSpec& spec) {
  if (spec.model().has_pretrained()) return "model.pretrained: " + spec.model().pretrained();
  if (spec.model().has_weights()) return "model.weights: " + spec.model().weights();
  return job::ImportedField(spec) + ": " + job::ImportedFile(spec);
}

// Under the model's own names.
absl::StatusOr<model::StoredTensors> StartTensors(const model::Program& model,
                                                  std::string_view file) {
  ASSIGN_OR_RETURN(model::StoredTensors stored, WeightsIn(file));
  if (!model.own_name()) return stored;
  model::StoredTensors renamed;
  for (const auto& [name, tensor] : stored) renamed[model.own_name()(name)] = tensor;
  renamed.erase("");
  return renamed;
}

}  // namespace

absl::StatusOr<std::string> Checkpoint::Encode(const model::Program& model) const {
  std::list<std::vector<float>> values;
  ASSIGN_OR_RETURN(model::StoredTensors tensors, weights.Export(model, values));
  for (const model::StateTensor& tensor : model.tensors()) {
    for (size_t i = 0; tensor.trained && i < moments.size(); ++i) {
      tensors[MomentName(tensor, i, job::UpdateRuleOf(manifest.spec()))] = {
          "F32", tensor.shape, model::ViewOf(values.emplace_back(ToTorch(tensor, moments[i])))};
    }
  }
  std::string json;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
      manifest, &json, {.preserve_proto_field_names = true}));
  // It sorts the metrics, so that the same state gives the same file.
  json = nlohmann::json::parse(json).dump();
  model::Metadata metadata = model::MetadataOf(model, manifest.start_weights_sha256());
  metadata[kVersionKey] = absl::StrCat(kFormatVersion);
  metadata[kManifestKey] = json;
  metadata[kChecksumKey] = Checksum(metadata, tensors);
  return model::SerializeSafetensors(tensors, metadata);
}

absl::StatusOr<Checkpoint> Checkpoint::Decode(const model::Program& model, std::string_view file) {
  ASSIGN_OR_RETURN(Contents contents, Verify(file));
  Checkpoint checkpoint = {std::move(contents.manifest)};
  ASSIGN_OR_RETURN(checkpoint.weights, model::Weights::Import(model, contents.weights));
  const ops::UpdateRule rule = job::UpdateRuleOf(checkpoint.manifest.spec());
  const size_t moments = rule.moments() + int{checkpoint.manifest.spec().has_ema()};
  checkpoint.moments.assign(moments, std::vector<float>(model.segments().parameters));
  for (const model::StateTensor& tensor : model.tensors()) {
    for (size_t i = 0; tensor.trained && i < moments; ++i) {
      const std::string name = MomentName(tensor, i, rule);
      if (!contents.moments.contains(name)) return BadInput("lacks ", Quoted(name));
      RETURN_IF_ERROR(At(name, FromTorch(tensor, contents.moments[name], checkpoint.moments[i])));
    }
  }
  return checkpoint;
}

bool Checkpoint::IsFinite() const {
  const auto finite = [](const std::vector<float>& row) {
    return std::ranges::all_of(row, [](float value) { return std::isfinite(value); });
  };
  return finite(weights.state) && std::ranges::all_of(moments, finite);
}

absl::StatusOr<v1::Manifest> PeekManifest(std::string_view file) {
  ASSIGN_OR_RETURN(model::Metadata metadata, Damaged(model::ParseSafetensorsMetadata(file)));
  return ManifestIn(metadata);
}

absl::StatusOr<v1::Manifest> VerifiedManifest(std::string_view file) {
  ASSIGN_OR_RETURN(Contents contents, Verify(file));
  return std::move(contents.manifest);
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
  absl::StatusOr<Contents> contents = Verify(file);
  RETURN_IF_ERROR(AsBadInput(contents.status()));
  for (auto& [name, tensor] : contents->weights) {
    const auto average = contents->moments.find(absl::StrCat(kMomentPrefix, name, kAverageSuffix));
    if (average != contents->moments.end()) tensor = average->second;
  }
  return std::move(contents->weights);
}

absl::StatusOr<std::string> WeightsFileIn(std::string_view checkpoint) {
  ASSIGN_OR_RETURN(const model::StoredTensors weights, WeightsIn(checkpoint));
  ASSIGN_OR_RETURN(model::Metadata metadata, model::ParseSafetensorsMetadata(checkpoint));
  std::erase_if(metadata, [](const auto& entry) {
    return entry.first != model::kOnnxKey && entry.first != model::kProgramKey &&
           entry.first != model::kBaseKey;
  });
  return model::SerializeSafetensors(weights, metadata);
}

absl::StatusOr<model::Weights> ImportWeights(const v1::JobSpec& spec, const model::Program& model,
                                             std::string_view file, std::string& note) {
  const std::string where = StartField(spec);
  ASSIGN_OR_RETURN(model::StoredTensors stored, At(where, StartTensors(model, file)));
  std::list<std::vector<float>> values;
  if (const auto classes = model::Weights::ReplaceHead(model, spec.seed(), stored, values)) {
    note =
        absl::StrCat("replaced the head, ", model.head(), ", which was for ", WithCommas(*classes),
                     " classes, by a new one for ", WithCommas(model.output_width()));
  }
  std::vector<std::string> added = model::Weights::AddNew(model, spec.seed(), stored, values);
  std::erase_if(added, [](const std::string& name) { return absl::StrContains(name, ".lora_"); });
  if (!added.empty()) note = "the weights lack " + FirstFew(added) + ", which start at random";
  return At(where, model::Weights::Import(model, stored));
}

absl::Status ImportBase(const v1::JobSpec& spec, const model::Program& model, std::string_view file,
                        const model::StateSink& sink) {
  if (!model.has_base()) return absl::OkStatus();
  if (file.empty()) return model::ReadBase(model, spec.seed(), nullptr, sink);
  ASSIGN_OR_RETURN(const model::StoredTensors stored,
                   At(StartField(spec), StartTensors(model, file)));
  return At(StartField(spec), model::ReadBase(model, spec.seed(), &stored, sink));
}

std::string StartDigest(std::string_view file) {
  return file.empty() ? "" : Sha256().Add(file).Finish();
}

absl::Status CheckSameBase(const v1::Manifest& manifest, std::string_view file) {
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
      is_sampled && spec.data().has_path()
          ? "; its release may have read other splits, labels or formats from the same files"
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

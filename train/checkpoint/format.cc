#include "train/checkpoint/format.h"

#include <array>
#include <utility>

#include "base/sha256.h"

namespace lockstep::train {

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

std::string Checksum(const model::Metadata& metadata, const model::TensorSources& tensors,
                     const std::function<void(const std::string&, const ByteSink&)>& contents) {
  Sha256 hash;
  if (const std::string& version = metadata.at(kVersionKey); version != "1" && version != "2") {
    hash.Add(version);
  }
  for (const char* key : {kManifestKey, model::kOnnxKey, model::kProgramKey, model::kBaseKey}) {
    if (metadata.contains(key)) hash.Add(metadata.at(key));
  }
  for (const auto& [name, tensor] : tensors) {
    hash.Add(absl::StrCat("\n", name, " ", tensor.dtype, " ", ops::ToString(tensor.shape), "\n"));
    contents(name, hash.Sink());
  }
  return hash.Finish();
}

}  // namespace lockstep::train

#include "data/fingerprint.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/match.h>

#include "base/sha256.h"
#include "data/file_hasher.h"
#include "data/formats/records.h"
#include "data/targets.h"
#include "data/text/token_set.h"

namespace lockstep::data {
namespace {

// Stored checkpoints depend on every detail of this.
absl::StatusOr<std::string> SampledFingerprint(const Splits& splits) {
  constexpr int64_t kImagesSampled = 64;
  constexpr int64_t kLabelsSampled = 1 << 22;
  absl::crc32c_t checksum{0};
  const auto add = [&](const auto* values, size_t count) {
    checksum = absl::ExtendCrc32c(checksum,
                                  {reinterpret_cast<const char*>(values), count * sizeof *values});
  };
  Image image;
  std::string file;
  for (const Dataset* dataset : {splits.train.get(), splits.eval.get()}) {
    const int64_t size = dataset->size();
    for (int64_t index = 0; index < size; index += CeilDiv(size, kLabelsSampled)) {
      const int32_t label = dataset->Label(index);
      add(&label, 1);
      const std::string identity = dataset->IdentityOf(index);
      add(identity.data(), identity.size());
    }
    for (int64_t index = 0; index < size; index += CeilDiv(size, kImagesSampled)) {
      const absl::StatusOr<bool> encoded = dataset->ReadEncoded(index, file);
      // An image that cannot be read is reported, or skipped, when its turn comes.
      if (!encoded.ok()) continue;
      if (*encoded) {
        add(file.data(), file.size());
      } else {
        RETURN_IF_ERROR(dataset->Read(index, image));
        add(image.pixels.data(), image.pixels.size());
      }
    }
  }
  // Checkpoints store this text, so its words must never change.
  return absl::StrCat(splits.train->size(), "+", splits.eval->size(), " samples of ",
                      image.shape.known() ? ToString(image.shape) : "picture files", ", checksum ",
                      checksum);
}

absl::StatusOr<std::string> HashOfEveryByte(const Splits& splits, FileHasher& files) {
  Sha256 hash;
  for (Dataset* dataset : {splits.train.get(), splits.eval.get()}) {
    hash.Add(absl::StrCat(dataset->size(), " of ", ToString(dataset->shape()), "\n"));
    RETURN_IF_ERROR(dataset->Hash(files, hash));
  }
  if (splits.targets) splits.targets->Hash(hash);
  return hash.Finish();
}

template <class Set>
absl::StatusOr<Fingerprint> OfSets(Set& train, Set& eval, const Targets* targets,
                                   std::string_view noun, const Progress& progress) {
  FileHasher files(train.folder().string(), progress);
  Sha256 hash;
  absl::Status status = train.Hash(files, hash);
  if (status.ok()) status = eval.Hash(files, hash);
  files.Save(/*complete=*/status.ok());
  RETURN_IF_ERROR(status);
  if (targets != nullptr) targets->Hash(hash);
  return Fingerprint{absl::StrCat(train.size(), "+", eval.size(), " ", noun, ", sha256 ",
                                  hash.Finish().substr(0, 32))};
}

}  // namespace

absl::StatusOr<Fingerprint> Fingerprint::Of(const Splits& splits, const Progress& progress) {
  if (splits.train_records)
    return OfSets(*splits.train_records, *splits.eval_records, nullptr, "records", progress);
  if (splits.train_tokens)
    return OfSets(*splits.train_tokens, *splits.eval_tokens, splits.targets.get(), "texts",
                  progress);
  FileHasher files(splits.train->label_source() + "\n" + splits.eval->label_source(), progress);
  const absl::StatusOr<std::string> hash = HashOfEveryByte(splits, files);
  files.Save(/*complete=*/hash.ok());
  RETURN_IF_ERROR(hash.status());
  ASSIGN_OR_RETURN(std::string sampled, SampledFingerprint(splits));
  const std::string sizes = sampled.substr(0, sampled.find(','));
  return Fingerprint{absl::StrCat(sizes, ", sha256 ", hash->substr(0, 32)), std::move(sampled),
                     splits.class_names};
}

bool Fingerprint::IsSampled(std::string_view stored) {
  return absl::StrContains(stored, ", checksum ");
}

}  // namespace lockstep::data

#include "data/source.h"

#include <algorithm>
#include <array>

#include <absl/crc/crc32c.h>

#include "base/math.h"
#include "data/generated.h"

namespace lockstep::data {
namespace {

absl::StatusOr<Splits> OpenFiles(const IdxFiles& files, bool pixels) {
  Splits splits;
  ASSIGN_OR_RETURN(splits.train, OpenIdx(files.train, pixels));
  ASSIGN_OR_RETURN(splits.eval, OpenIdx(files.eval, pixels));
  return splits;
}

std::array<Path, 4> AllOf(const IdxFiles& files) {
  return {files.train.images, files.train.labels, files.eval.images, files.eval.labels};
}

absl::Status CheckAllowed(const Path& path, const OpenOptions& options) {
  const auto holds = [&](const Path& root) { return IsInside(path, root); };
  if (!options.roots || std::ranges::any_of(*options.roots, holds)) return absl::OkStatus();
  return BadInput(path.string(), ": is outside the folders that this worker may read; start the ",
                  "worker with --data-root");
}

absl::StatusOr<Splits> OpenFolder(const Path& folder, const OpenOptions& options) {
  RETURN_IF_ERROR(CheckAllowed(folder, options));
  if (!Exists(folder))
    return absl::NotFoundError(absl::StrCat(folder.string(), ": does not exist"));
  ASSIGN_OR_RETURN(const std::optional<IdxFiles> files, FindIdxFiles(folder));
  if (!files) {
    return BadInput(folder.string(), ": is not a folder of IDX files, such as ",
                    "train-images-idx3-ubyte.gz");
  }
  for (const Path& file : AllOf(*files)) {
    RETURN_IF_ERROR(CheckAllowed(file, options));
  }
  return OpenFiles(*files, options.pixels);
}

absl::StatusOr<Splits> OpenNamed(const CatalogEntry& entry, const OpenOptions& options) {
  ASSIGN_OR_RETURN(std::optional<IdxFiles> files, FindLocalCopy(entry));
  if (!files && options.download) {
    RETURN_IF_ERROR(options.download(entry));
    ASSIGN_OR_RETURN(files, FindLocalCopy(entry));
  }
  if (!files) return absl::NotFoundError(absl::StrCat("there is no copy of ", entry.name, " here"));
  return OpenFiles(*files, options.pixels);
}

Splits Generate(const v1::DataSpec& spec) {
  if (!spec.has_synthetic())
    return {NewGeneratedDigits(0, 60000), NewGeneratedDigits(60000, 10000)};
  const v1::SyntheticData& synthetic = spec.synthetic();
  const ImageShape shape = {synthetic.shape(1), synthetic.shape(2), synthetic.shape(0)};
  const int64_t samples = synthetic.samples();
  return {NewSynthetic(shape, synthetic.classes(), 0, samples),
          NewSynthetic(shape, synthetic.classes(), samples, CeilDiv(samples, 5))};
}

}  // namespace

absl::StatusOr<Splits> Open(const v1::DataSpec& spec, const OpenOptions& options) {
  if (spec.has_path()) return At(SourceField(spec), OpenFolder(spec.path(), options));
  if (const CatalogEntry* entry = FindInCatalog(spec.dataset())) {
    return At(SourceField(spec), OpenNamed(*entry, options));
  }
  return Generate(spec);
}

std::optional<Outline> OutlineOf(const v1::DataSpec& spec) {
  if (spec.has_path()) return std::nullopt;
  if (const CatalogEntry* entry = FindInCatalog(spec.dataset())) {
    return Outline{entry->shape, entry->classes};
  }
  const Splits splits = Generate(spec);
  return Outline{splits.train->shape(), splits.train->classes()};
}

std::vector<Path> FoldersRead(const v1::DataSpec& spec) {
  if (!spec.has_path()) return {};
  std::vector<Path> folders = {spec.path()};
  if (const std::optional<IdxFiles> files = FindIdxFiles(spec.path()).value_or(std::nullopt)) {
    for (const Path& file : AllOf(*files)) folders.push_back(RealPath(file).parent_path());
  }
  return folders;
}

std::string SourceField(const v1::DataSpec& spec) {
  return absl::StrCat("data.",
                      v1::DataSpec::descriptor()->FindFieldByNumber(spec.source_case())->name());
}

absl::Status CheckLabels(const Dataset& dataset, int64_t classes) {
  if (dataset.classes() <= classes) return absl::OkStatus();
  for (int64_t index = 0; index < dataset.size(); ++index) {
    if (dataset.Label(index) < classes) continue;
    return BadInput(dataset.label_source(), ": sample ", index, " has the label ",
                    dataset.Label(index), ", outside the model's range of 0 to ", classes - 1);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Fingerprint(const Splits& splits) {
  constexpr int64_t kImagesSampled = 64;
  constexpr int64_t kLabelsSampled = 1 << 22;
  absl::crc32c_t checksum{0};
  const auto add = [&](const auto* values, size_t count) {
    checksum = absl::ExtendCrc32c(checksum,
                                  {reinterpret_cast<const char*>(values), count * sizeof *values});
  };
  Image image;
  for (const Dataset* dataset : {splits.train.get(), splits.eval.get()}) {
    const int64_t size = dataset->size();
    for (int64_t index = 0; index < size; index += CeilDiv(size, kLabelsSampled)) {
      const int32_t label = dataset->Label(index);
      add(&label, 1);
    }
    for (int64_t index = 0; index < size; index += CeilDiv(size, kImagesSampled)) {
      RETURN_IF_ERROR(dataset->Read(index, image));
      add(image.pixels.data(), image.pixels.size());
    }
  }
  return absl::StrCat(splits.train->size(), "+", splits.eval->size(), " samples of ",
                      ToString(image.shape), ", checksum ", checksum);
}

}  // namespace lockstep::data

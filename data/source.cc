#include "data/source.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_replace.h>

#include "base/math.h"
#include "base/text.h"
#include "data/fetch/s3_mirror.h"
#include "data/formats/cifar.h"
#include "data/formats/idx.h"
#include "data/formats/numpy.h"
#include "data/formats/records.h"
#include "data/formats/shards.h"
#include "data/formats/unpacked.h"
#include "data/image/generated.h"
#include "data/image/image_source.h"
#include "data/image/mask_source.h"
#include "data/names.h"
#include "data/parsed.h"
#include "data/s3_source.h"
#include "data/targets.h"
#include "data/text/token_set.h"
#include "job/task_keys.h"

namespace lockstep::data {
namespace {

// Nothing if the folder has neither IDX nor CIFAR files.
absl::StatusOr<std::optional<Splits>> OpenArrays(
    const Path& folder, bool pixels, const std::function<absl::Status(const Path&)>& check) {
  ASSIGN_OR_RETURN(const std::optional<IdxFiles> files, FindIdxFiles(folder));
  if (!files) return OpenCifar(folder, pixels);
  Splits splits;
  for (const Path& file :
       {files->train.images, files->train.labels, files->eval.images, files->eval.labels}) {
    RETURN_IF_ERROR(check(file));
    splits.real_folders.insert(RealPath(file).parent_path());
  }
  ASSIGN_OR_RETURN(splits.train, OpenIdx(files->train, pixels));
  ASSIGN_OR_RETURN(splits.eval, OpenIdx(files->eval, pixels));
  return splits;
}

absl::Status CheckAllowed(const Path& path, const OpenOptions& options) {
  const auto holds = [&](const Path& root) {
    return !S3Url::IsOne(root.native()) && IsInside(path, root);
  };
  if (!options.roots || std::ranges::any_of(*options.roots, holds)) return absl::OkStatus();
  return BadInput(path.string(), ": is outside the folders that this worker may read; submit with ",
                  "--upload-data, or start the worker with --data-root");
}

// Gives an archive's folder in place of the archive, and lets the job read that.
absl::StatusOr<Path> Unwrap(Path path, OpenOptions& options) {
  if (S3Url::IsOne(path.native())) {
    ASSIGN_OR_RETURN(path, FetchS3Data(path, {options.roots ? &*options.roots : nullptr,
                                              options.download != nullptr, options.progress}));
  }
  RETURN_IF_ERROR(CheckAllowed(path, options));
  if (!Exists(path)) return absl::NotFoundError(path.string() + ": does not exist");
  if (IsFolder(path) || !IsArchiveName(path.native()) || IsShard(path)) return path;
  ASSIGN_OR_RETURN(Path folder, Extracted(path, options.progress));
  if (options.roots) options.roots->push_back(folder);
  return folder;
}

absl::StatusOr<Splits> OpenRecords(const v1::DataSpec& spec, const OpenOptions& options) {
  if (spec.has_eval_path())
    return BadInput("has its own validation set, so data.eval_path does not apply");
  for (const Path& file : Entries(spec.path())) RETURN_IF_ERROR(CheckAllowed(file, options));
  ASSIGN_OR_RETURN(const v1::Records manifest, RecordSet::ReadManifest(spec.path()));
  Splits splits = {.on_disk = true, .real_folders = {RealPath(spec.path())}};
  ASSIGN_OR_RETURN(splits.train_records,
                   RecordSet::Open(spec.path(), manifest, "train", manifest.train_samples()));
  splits.eval_records = splits.train_records;
  if (manifest.eval_samples() == 0) return splits;
  ASSIGN_OR_RETURN(splits.eval_records,
                   RecordSet::Open(spec.path(), manifest, "eval", manifest.eval_samples()));
  return splits;
}

absl::StatusOr<Splits> OpenUnwrapped(const v1::JobSpec& job, const OpenOptions& options) {
  const v1::DataSpec& spec = job.data();
  const job::Task task = job::TaskOf(job);
  if (Exists(Path(spec.path()) / kRecordsFile)) return OpenRecords(spec, options);
  const auto check = [&](const Path& path) { return CheckAllowed(path, options); };
  std::optional<Splits> splits;
  if (task == job::Task::kClassification) {
    ASSIGN_OR_RETURN(splits, OpenArrays(spec.path(), options.pixels, check));
  }
  if (!splits && task != job::Task::kSegmentation) {
    ASSIGN_OR_RETURN(splits, OpenNumpy(job, check, options.progress));
  }
  if (splits && spec.has_eval_path())
    return BadInput("has its own validation set, so data.eval_path does not apply");
  if (!splits) {
    ASSIGN_OR_RETURN(splits,
                     task == job::Task::kSegmentation
                         ? OpenMasked(spec, options.class_names, options.progress)
                         : OpenImages(job, options.class_names, options.trained, options.progress));
  }
  for (const Path& folder : splits->real_folders) RETURN_IF_ERROR(check(folder));
  return *std::move(splits);
}

absl::StatusOr<Splits> OpenPath(const v1::JobSpec& job, OpenOptions options) {
  const v1::DataSpec& given = job.data();
  if (const ParsedKind* parsed = ParsedKind::Of(given)) {
    RETURN_IF_ERROR(CheckAllowed(parsed->FolderOf(given), options));
    return parsed->open(job, options.class_names, options.trained);
  }
  v1::JobSpec unwrapped = job;
  v1::DataSpec& spec = *unwrapped.mutable_data();
  ASSIGN_OR_RETURN(*spec.mutable_path(), Unwrap(given.path(), options));
  if (given.has_eval_path()) {
    ASSIGN_OR_RETURN(*spec.mutable_eval_path(), Unwrap(given.eval_path(), options));
  }
  absl::StatusOr<Splits> splits = OpenUnwrapped(unwrapped, options);
  if (splits.ok()) return splits;
  // The user knows the archive, not its copy.
  return absl::Status(
      splits.status().code(),
      absl::StrReplaceAll(splits.status().message(),
                          {{spec.path(), given.path()}, {spec.eval_path(), given.eval_path()}}));
}

job::Columns ColumnsOf(const v1::DataSpec& spec, const Splits& splits) {
  if (splits.table) return job::Columns::kFeatures;
  if (spec.has_pictures()) return job::Columns::kImages;
  return splits.train_tokens || splits.has_label_columns ? job::Columns::kLabels
                                                         : job::Columns::kNone;
}

absl::Status SettleTargets(const v1::Inputs* trained, Splits& splits) {
  if (!splits.targets) return absl::OkStatus();
  if (!splits.targets->are_numbers()) {
    splits.class_names = splits.targets->names;
    return absl::OkStatus();
  }
  splits.class_names.clear();
  std::vector<int32_t> rows(splits.train ? splits.train->size() : splits.train_tokens->size());
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    ASSIGN_OR_RETURN(rows[i], LabelOf(splits, Split::kTrain, i));
  }
  return splits.targets->FitScale(rows, trained);
}

absl::StatusOr<std::optional<Splits>> OpenLocalCopy(const CatalogEntry& entry, bool pixels) {
  const auto anywhere = [](const Path&) { return absl::OkStatus(); };
  if (const Path own = Environment("LOCKSTEP_DATA_DIR"); !own.empty()) {
    ASSIGN_OR_RETURN(std::optional<Splits> splits, OpenArrays(own / entry.name, pixels, anywhere));
    if (splits) return splits;
  }
  const Path cache = CacheFolderOf(entry);
  for (const Path& folder : {cache, cache / kUnpackedFolder, Path(entry.system_folder)}) {
    // Half a copy here is an interrupted download, not a mistake of the user's.
    if (folder.empty() || !FindIdxFiles(folder).ok()) continue;
    ASSIGN_OR_RETURN(std::optional<Splits> splits, OpenArrays(folder, pixels, anywhere));
    if (splits) return splits;
  }
  return std::nullopt;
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

absl::StatusOr<int32_t> LabelOf(const Splits& splits, Split split, int64_t index) {
  const bool trains = split == Split::kTrain;
  if (const auto& images = trains ? splits.train : splits.eval) return images->Label(index);
  ASSIGN_OR_RETURN(const TokenSet::Entry entry,
                   (trains ? splits.train_tokens : splits.eval_tokens)->EntryOf(index));
  return entry.label;
}

absl::StatusOr<Splits> Open(const v1::JobSpec& job, const OpenOptions& options) {
  const v1::DataSpec& spec = job.data();
  if (spec.has_path()) {
    absl::StatusOr<Splits> opened = At(SourceField(spec), OpenPath(job, options));
    RETURN_IF_ERROR(WithS3Names(opened.status()));
    Splits splits = *std::move(opened);
    for (std::string& note : splits.notes) note = WithS3Names(note);
    // A trained model's job keeps the keys of its own data, whatever it is evaluated on.
    if (!options.class_names && options.trained == nullptr) {
      RETURN_IF_ERROR(job::CheckColumnKeys(spec, ColumnsOf(spec, splits)));
    }
    RETURN_IF_ERROR(At(SourceField(spec), SettleTargets(options.trained, splits)));
    return splits;
  }
  if (const CatalogEntry* entry = FindInCatalog(spec.dataset())) {
    return At(SourceField(spec), OpenNamed(*entry, options));
  }
  return Generate(spec);
}

std::optional<DatasetInfo> InfoOf(const v1::DataSpec& spec) {
  if (spec.has_path()) return std::nullopt;
  if (const CatalogEntry* entry = FindInCatalog(spec.dataset())) {
    return DatasetInfo{entry->shape, entry->classes};
  }
  const Splits splits = Generate(spec);
  return DatasetInfo{splits.train->shape(), splits.train->classes()};
}

absl::StatusOr<Splits> OpenNamed(const CatalogEntry& entry, const OpenOptions& options) {
  ASSIGN_OR_RETURN(std::optional<Splits> splits, OpenLocalCopy(entry, options.pixels));
  if (!splits && options.download) {
    RETURN_IF_ERROR(options.download(entry));
    ASSIGN_OR_RETURN(splits, OpenLocalCopy(entry, options.pixels));
  }
  if (!splits)
    return absl::NotFoundError(absl::StrCat("there is no copy of ", entry.name, " here"));
  return *std::move(splits);
}

std::vector<Path> RootsFor(const v1::DataSpec& spec, const Splits& splits) {
  if (!spec.has_path()) return {};
  if (ParsedKind::Of(spec) != nullptr)
    return {splits.real_folders.begin(), splits.real_folders.end()};
  std::set<Path> folders = splits.real_folders;
  std::vector<Path> prefixes;
  for (const std::string& path : {spec.path(), spec.eval_path()}) {
    if (S3Url::IsOne(path)) {
      prefixes.push_back(S3RootFor(path));
    } else if (!path.empty()) {
      folders.insert(IsFolder(path) ? RealPath(path) : RealPath(path).parent_path());
    }
  }
  while (true) {
    std::vector<Path> roots;
    // Those within a folder are sorted right after it.
    for (const Path& folder : std::exchange(folders, {})) {
      if (roots.empty() || !IsInside(folder, roots.back())) roots.push_back(folder);
    }
    if (roots.size() <= 32) {
      roots.insert(roots.end(), prefixes.begin(), prefixes.end());
      return roots;
    }
    for (const Path& root : roots) folders.insert(root.parent_path());
  }
}

std::string SourceField(const v1::DataSpec& spec) {
  return absl::StrCat("data.",
                      v1::DataSpec::descriptor()->FindFieldByNumber(spec.source_case())->name());
}

absl::Status CheckLabels(const Dataset& dataset, int64_t classes,
                         const std::vector<std::string>& class_names) {
  if (dataset.classes() <= classes) return absl::OkStatus();
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const int32_t label = dataset.Label(index);
    if (label < classes) continue;
    const std::string named =
        label < std::ssize(class_names)
            ? absl::StrCat("; that is ", Quoted(class_names[label]),
                           ", and the data's classes are ", Printable(FirstFew(class_names)))
            : "";
    return BadInput(dataset.label_source(), ": ", dataset.NameOf(index), " has the label ", label,
                    ", outside the model's range of 0 to ", classes - 1, named);
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data

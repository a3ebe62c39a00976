#include "data/formats/numpy.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <absl/strings/strip.h>

#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/npy_file.h"
#include "data/formats/unpacked.h"
#include "data/holdout.h"
#include "data/names.h"
#include "data/targets.h"

namespace lockstep::data {
namespace {

// Some samples of an array.
class ArrayDataset : public Dataset {
 public:
  struct Entry {
    int32_t row;
    int32_t label;
  };

  ArrayDataset(std::shared_ptr<NpyFile> samples, Path label_file, std::vector<Entry> entries)
      : samples_(std::move(samples)),
        label_file_(std::move(label_file)),
        entries_(std::move(entries)),
        classes_(1 + std::ranges::max(entries_, {}, &Entry::label).label) {
    const ops::Shape& sizes = samples_->shape();
    const auto are_colours = [](int64_t size) { return size == 1 || size == 3; };
    channels_first_ = sizes.size() == 4 && (are_colours(sizes[1]) || !are_colours(sizes[3]));
    shape_ = sizes.size() == 2   ? ImageShape{1, 1, sizes[1]}
             : sizes.size() == 3 ? ImageShape{sizes[1], sizes[2], 1}
             : channels_first_   ? ImageShape{sizes[2], sizes[3], sizes[1]}
                                 : ImageShape{sizes[1], sizes[2], sizes[3]};
  }

  int64_t size() const override { return std::ssize(entries_); }
  ImageShape shape() const override { return shape_; }
  int64_t classes() const override { return classes_; }
  int32_t Label(int64_t index) const override { return entries_[index].label; }
  std::string NameOf(int64_t index) const override {
    return absl::StrCat("sample ", entries_[index].row);
  }
  std::string label_source() const override { return label_file_.string(); }

  absl::Status Read(int64_t index, Image& image) const override {
    thread_local std::vector<float> row;
    row.resize(shape_.floats());
    RETURN_IF_ERROR(samples_->Read({entries_[index].row, entries_[index].row + 1}, row.data()));
    image.Resize(shape_);
    const float full = samples_->holds_bytes() ? 255 : 1;
    const int64_t planes = channels_first_ ? shape_.channels : 1;
    const int64_t plane_size = shape_.floats() / planes;
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t i = 0; i < plane_size; ++i)
        image.pixels[i * planes + plane] = row[plane * plane_size + i] / full;
    }
    const bool finite = std::ranges::all_of(row, [](float value) { return std::isfinite(value); });
    return finite
               ? absl::OkStatus()
               : BadInput(samples_->path().string(), ": ", NameOf(index), " holds NaN or infinity");
  }

  absl::Status Hash(FileHasher& files, Sha256& hash) override {
    ASSIGN_OR_RETURN(const Digest digest, samples_->Hash(files));
    hash.Add(BytesOf(std::span<const uint8_t>(digest))).Add(BytesOf(std::span(entries_)));
    return absl::OkStatus();
  }

  bool holds_bytes() const { return samples_->holds_bytes(); }

  // Whether some of its first samples have values outside 0 to 1.
  bool IsUnscaled() const {
    Image image;
    for (int64_t index = 0; index < std::min<int64_t>(size(), 16) && !holds_bytes(); ++index) {
      if (Read(index, image).ok() &&
          std::ranges::any_of(image.pixels, [](float it) { return it < -0.25F || it > 1.25F; }))
        return true;
    }
    return false;
  }

  // Keeps the rest.
  std::shared_ptr<ArrayDataset> HoldOut(const Holdout& holdout) {
    const std::vector<Entry> all = std::exchange(entries_, {});
    std::vector<Entry> held;
    for (const Entry& entry : all) (holdout.Has(entry.row) ? held : entries_).push_back(entry);
    return std::make_shared<ArrayDataset>(samples_, label_file_, std::move(held));
  }

 private:
  std::shared_ptr<NpyFile> samples_;
  Path label_file_;
  std::vector<Entry> entries_;
  int64_t classes_;
  bool channels_first_;
  ImageShape shape_;
};

// From a class number, or from a row of zeros with a single one.
absl::StatusOr<int32_t> LabelIn(std::span<const float> row) {
  if (row.size() > 1) {
    const auto one = std::ranges::find(row, 1.F);
    if (one != row.end() && std::ranges::count(row, 0.F) + 1 == std::ssize(row))
      return one - row.begin();
    return BadInput("is not one-hot, but a classifier learns one class for each sample");
  }
  if (row[0] == std::floor(row[0]) && row[0] >= 0 && row[0] < kMaxClasses)
    return static_cast<int32_t>(row[0]);
  return BadInput("has the label ", row[0], ", which is not a class index");
}

// Returns the new row's number.
absl::StatusOr<int32_t> AddRow(std::span<const float> row, Targets& targets) {
  if (std::ssize(row) > kMaxTargets) return BadInput("has over ", Count(kMaxTargets, "target"));
  for (size_t i = targets.names.size();
       i < row.size() && targets.numbers.empty() && targets.classes.empty(); ++i)
    targets.names.push_back(row.size() == 1 ? "value" : absl::StrCat(i));
  if (std::ssize(row) != targets.width())
    return BadInput("has ", Count(std::ssize(row), "target"), ", and others ", targets.width());
  if (targets.are_numbers()) {
    if (!std::ranges::all_of(row, [](float value) { return std::isfinite(value); }))
      return BadInput("holds NaN or infinity");
    targets.numbers.insert(targets.numbers.end(), row.begin(), row.end());
    return std::ssize(targets.numbers) / targets.width() - 1;
  }
  std::vector<int32_t>& classes = targets.classes.emplace_back();
  for (int32_t i = 0; i < targets.width(); ++i) {
    if (row[i] != 0 && row[i] != 1) return BadInput("has ", row[i], ", where a class needs 0 or 1");
    if (row[i] == 1) classes.push_back(i);
  }
  return std::ssize(targets.classes) - 1;
}

// `targets` may be null.
absl::StatusOr<std::shared_ptr<ArrayDataset>> OpenPair(const Path& x, const Path& y,
                                                       Targets* targets) {
  ASSIGN_OR_RETURN(std::shared_ptr<NpyFile> samples, NpyFile::Open(x));
  ASSIGN_OR_RETURN(const std::shared_ptr<NpyFile> labels, NpyFile::Open(y));
  const ops::Shape& shape = samples->shape();
  if (shape.size() < 2 || shape.size() > 4)
    return BadInput(x.string(), ": is ", ops::ToString(shape), ", but needs 2, 3 or 4 axes");
  if (labels->shape()[0] != shape[0] ||
      labels->shape().back() != (labels->shape().size() == 1 ? shape[0] : labels->row_size())) {
    return BadInput(y.string(), ": is ", ops::ToString(labels->shape()), ", but needs one ",
                    targets ? "row" : "class number", " for each of ", Count(shape[0], "sample"));
  }
  std::vector<ArrayDataset::Entry> entries(shape[0]);
  const int64_t width = labels->row_size();
  const int64_t rows_at_once = CeilDiv(1 << 20, width);
  std::vector<float> numbers(rows_at_once * width);
  for (int32_t row = 0; row < shape[0]; ++row) {
    if (row % rows_at_once == 0) {
      RETURN_IF_ERROR(labels->Read({row, std::min(shape[0], row + rows_at_once)}, numbers.data()));
    }
    const std::span own = std::span(numbers).subspan(row % rows_at_once * width, width);
    const absl::StatusOr<int32_t> label = targets != nullptr ? AddRow(own, *targets) : LabelIn(own);
    if (!label.ok()) return BadInput(y.string(), ": sample ", row, " ", label.status().message());
    entries[row] = {row, *label};
  }
  return std::make_shared<ArrayDataset>(std::move(samples), y, std::move(entries));
}

using Check = std::function<absl::Status(const Path&)>;

// The arrays of a folder, by what their names say.
struct Arrays {
  struct Pair {
    Path samples;
    Path labels;
  };

  // As in `x_train`, `train_images` or `YVal`. One that names no split is of `split`.
  absl::Status Add(const Path& file, SplitName split) {
    names.push_back(file.filename());
    const std::string name = LooseName(file.stem().native());
    for (const std::string_view word : {"x", "images", "data", "features", "inputs", "y", "labels",
                                        "label", "targets", "target"}) {
      std::string_view rest = name;
      if (!absl::ConsumePrefix(&rest, word) && !absl::ConsumeSuffix(&rest, word)) continue;
      const std::optional<SplitName> own = rest.empty() ? split : SplitNamed(rest);
      if (!own) continue;
      Path& place = IsOneOf(word, {"y", "labels", "label", "targets", "target"})
                        ? pairs[*own].labels
                        : pairs[*own].samples;
      if (!place.empty())
        return BadInput("has both ", place.filename().string(), " and ", file.filename().string(),
                        "; keep the one that you mean");
      place = file;
      break;
    }
    return absl::OkStatus();
  }

  std::map<SplitName, Pair> pairs;
  std::vector<std::string> names;
};

absl::StatusOr<Arrays> FindArrays(const Path& folder, const Check& check, const Progress& progress,
                                  Splits& splits) {
  const std::vector<Path> entries = Entries(folder);
  const auto is_x_train = [](const Path& file) {
    return IsOneOf(file.filename().native(), {"xtrain.npy"});
  };
  const auto has_images = [](const Path& entry) {
    return !IsHidden(entry) && (IsAnyImageName(entry.native()) || IsFolder(entry));
  };
  Arrays arrays;
  // Beside images, arrays are more likely something that was computed from them.
  if (std::ranges::none_of(entries, is_x_train) && std::ranges::any_of(entries, has_images))
    return arrays;
  for (const Path& file : entries) {
    if (IsHidden(file) || !HasExtension(file.native(), {".npy", ".npz"})) continue;
    RETURN_IF_ERROR(check(file));
    splits.real_folders.insert(RealPath(file).parent_path());
    if (HasExtension(file.native(), {".npy"})) {
      RETURN_IF_ERROR(At(folder.string(), arrays.Add(file, SplitName())));
      continue;
    }
    ASSIGN_OR_RETURN(const Path unpacked, Extracted(file, progress));
    for (const Path& member : Entries(unpacked))
      RETURN_IF_ERROR(
          At(folder.string(),
             arrays.Add(member, SplitWithin(file.stem().native()).value_or(SplitName()))));
  }
  return arrays;
}

}  // namespace

absl::StatusOr<std::optional<Splits>> OpenNumpy(const v1::JobSpec& job, const Check& check,
                                                const Progress& progress) {
  const v1::DataSpec& spec = job.data();
  Splits splits = {.on_disk = true};
  if (job::LearnsTargets(job::TaskOf(job)))
    splits.targets = std::make_shared<Targets>(job::TaskOf(job));
  ASSIGN_OR_RETURN(Arrays arrays, FindArrays(spec.path(), check, progress, splits));
  if (arrays.pairs[SplitName()].samples.empty()) {
    if (arrays.names.empty() || arrays.names.size() < Entries(spec.path()).size())
      return std::nullopt;
    return BadInput(spec.path(), ": has ", FirstFew(arrays.names),
                    ", but no x_train.npy and y_train.npy");
  }
  const auto open = [&](const Arrays::Pair& pair) -> absl::StatusOr<std::shared_ptr<ArrayDataset>> {
    const std::string samples = pair.samples.filename();
    if (pair.labels.empty())
      return BadInput(spec.path(), ": has ", samples,
                      ", but no labels for it, such as y_train.npy or y_val.npy");
    for (const Path& file : {pair.samples, pair.labels}) std::erase(arrays.names, file.filename());
    return OpenPair(pair.samples, pair.labels, splits.targets.get());
  };
  ASSIGN_OR_RETURN(const std::shared_ptr<ArrayDataset> train, open(arrays.pairs[SplitName()]));
  splits.train = splits.eval = train;
  splits.unscaled = train->IsUnscaled();
  const auto eval = std::ranges::find_if(arrays.pairs, [](const auto& entry) {
    const auto& [split, pair] = entry;
    // A competition's test set has no labels.
    return split.role != Role::kTrain && !pair.samples.empty() &&
           (split.role != Role::kTest || !pair.labels.empty());
  });
  if (eval != arrays.pairs.end()) {
    ASSIGN_OR_RETURN(const std::shared_ptr<ArrayDataset> other, open(eval->second));
    if ((splits.unscaled && other->holds_bytes()) ||
        (train->holds_bytes() && other->IsUnscaled())) {
      return BadInput(spec.path(), ": ", eval->second.samples.filename().string(),
                      " would be on another scale than the training samples, since only uint8 "
                      "values are divided by 255; save both with one type");
    }
    splits.eval = other;
    splits.notes.push_back("the samples for validation are from " +
                           eval->second.samples.filename().string());
  } else if (const Holdout holdout(spec, train->size()); holdout.count() > 0) {
    splits.eval = train->HoldOut(holdout);
    splits.has_holdout = true;
    splits.notes.push_back(holdout.Describe("sample"));
  }
  if (!arrays.names.empty()) splits.notes.push_back("left out " + FirstFew(arrays.names));
  return splits;
}

}  // namespace lockstep::data

#include "data/numpy.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "base/random.h"
#include "base/status.h"
#include "base/text.h"
#include "ops/tensor.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxSamples = 100'000'000;

template <class T>
void Widen(std::string_view bytes, float* to) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    T value;
    std::memcpy(&value, bytes.data() + at, sizeof value);
    *to++ = static_cast<float>(value);
  }
}

// An .npy file, of which rows can be read as floats.
class Array {
 public:
  static absl::StatusOr<std::shared_ptr<Array>> Open(const Path& path) {
    auto array = std::make_shared<Array>();
    array->path_ = path;
    absl::StatusOr<Descriptor> file = OpenForReading(path);
    RETURN_IF_ERROR(AsBadInput(file.status()));
    array->file_ = *std::move(file);
    array->stamp_ = array->file_.Stamp();
    RETURN_IF_ERROR(At(path.string(), array->ReadHeader()));
    return array;
  }

  const Path& path() const { return path_; }
  const ops::Shape& shape() const { return shape_; }
  int64_t row_size() const { return ops::Elements(shape_) / shape_[0]; }
  bool holds_bytes() const { return type_ == "u1"; }

  absl::Status Read(Range rows, float* to) const {
    const int64_t size = rows.size() * row_size() * width_;
    ASSIGN_OR_RETURN(
        const std::string bytes,
        At(path_.string(), file_.ReadAt(start_ + rows.begin * row_size() * width_, size)));
    if (std::ssize(bytes) < size || file_.Stamp() != stamp_)
      return BadInput(path_.string(), ": has changed since the job began");
    widen_(bytes, to);
    return absl::OkStatus();
  }

 private:
  absl::Status ReadHeader() {
    ASSIGN_OR_RETURN(const std::string bytes, file_.ReadAt(0, 4096));
    const size_t end = bytes.find('\n', 10);
    if (!bytes.starts_with("\x93NUMPY") || end == std::string::npos)
      return BadInput("is not a NumPy file");
    start_ = static_cast<int64_t>(end) + 1;
    const std::string_view header = std::string_view(bytes).substr(0, end);
    const auto between = [&](std::string_view before, char after) {
      const size_t at = header.find(before);
      const std::string_view rest =
          at == std::string::npos ? "" : header.substr(at + before.size());
      return rest.substr(0, rest.find(after));
    };
    const std::string_view type = between("'descr': '", '\'');
    const std::map<std::string_view, void (*)(std::string_view, float*)> types = {
        {"|u1", Widen<uint8_t>},  {"|b1", Widen<uint8_t>},  {"|i1", Widen<int8_t>},
        {"<i2", Widen<int16_t>},  {"<u2", Widen<uint16_t>}, {"<i4", Widen<int32_t>},
        {"<u4", Widen<uint32_t>}, {"<i8", Widen<int64_t>},  {"<u8", Widen<uint64_t>},
        {"<f2", Widen<_Float16>}, {"<f4", Widen<float>},    {"<f8", Widen<double>}};
    if (!types.contains(type))
      return BadInput("holds ", Quoted(type), ", not little-endian integers or floats");
    widen_ = types.at(type);
    type_ = type.substr(1);
    width_ = type[2] - '0';
    for (const std::string_view size :
         absl::StrSplit(between("'shape': (", ')'), ',', absl::SkipWhitespace())) {
      if (!absl::SimpleAtoi(size, &shape_.emplace_back()) || shape_.back() < 0)
        return BadInput("has a shape that cannot be read");
    }
    if (shape_.empty() || ops::Elements(shape_) == 0) return BadInput("holds no samples");
    if (shape_[0] > kMaxSamples || row_size() > kMaxImageValues) {
      return BadInput("is ", ops::ToString(shape_), "; the limits are ",
                      Count(kMaxSamples, "sample"), " of ", Count(kMaxImageValues, "number"));
    }
    if (between("'fortran_order': ", ',') == "True")
      return BadInput("is in Fortran's order; save numpy.ascontiguousarray of it");
    if (start_ + ops::Elements(shape_) * width_ <= stamp_.bytes) return absl::OkStatus();
    return BadInput("is truncated: its header promises ", ops::ToString(shape_));
  }

  Path path_;
  Descriptor file_;
  FileStamp stamp_;
  int64_t start_ = 0;
  ops::Shape shape_;
  std::string type_;
  int64_t width_ = 0;
  void (*widen_)(std::string_view, float*) = nullptr;
};

// Some samples of an array.
class ArrayDataset : public Dataset {
 public:
  struct Entry {
    int32_t row;
    int32_t label;
  };

  ArrayDataset(std::shared_ptr<Array> samples, Path label_file, std::vector<Entry> entries)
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

  // Keeps the rest.
  std::shared_ptr<ArrayDataset> HoldOut(int64_t count, uint64_t seed) {
    const std::vector<Entry> all = std::exchange(entries_, {});
    std::vector<Entry> held;
    for (const Entry& entry : all) {
      (Shuffled(entry.row, std::ssize(all), seed, StreamId(Purpose::kHoldOut, 0)) < count
           ? held
           : entries_)
          .push_back(entry);
    }
    return std::make_shared<ArrayDataset>(samples_, label_file_, std::move(held));
  }

 private:
  std::shared_ptr<Array> samples_;
  Path label_file_;
  std::vector<Entry> entries_;
  int64_t classes_;
  bool channels_first_;
  ImageShape shape_;
};

absl::StatusOr<std::shared_ptr<ArrayDataset>> OpenPair(const Path& x, const Path& y) {
  ASSIGN_OR_RETURN(std::shared_ptr<Array> samples, Array::Open(x));
  ASSIGN_OR_RETURN(const std::shared_ptr<Array> labels, Array::Open(y));
  const ops::Shape& shape = samples->shape();
  if (shape.size() < 2 || shape.size() > 4)
    return BadInput(x.string(), ": is ", ops::ToString(shape), ", but needs 2, 3 or 4 axes");
  if (labels->shape()[0] != shape[0] || labels->row_size() != 1) {
    return BadInput(y.string(), ": is ", ops::ToString(labels->shape()),
                    ", but needs one class number for each of ", Count(shape[0], "sample"));
  }
  std::vector<float> numbers(shape[0]);
  RETURN_IF_ERROR(labels->Read({0, shape[0]}, numbers.data()));
  std::vector<ArrayDataset::Entry> entries(shape[0]);
  for (int32_t row = 0; row < shape[0]; ++row) {
    const float label = numbers[row];
    if (label != std::floor(label) || label < 0 || label >= kMaxClasses) {
      return BadInput(y.string(), ": sample ", row, " has the label ", label,
                      ", which is no class number");
    }
    entries[row] = {row, static_cast<int32_t>(label)};
  }
  return std::make_shared<ArrayDataset>(std::move(samples), y, std::move(entries));
}

}  // namespace

absl::StatusOr<std::optional<Splits>> OpenNumpy(
    const v1::DataSpec& spec, const std::function<absl::Status(const Path&)>& check) {
  const Path folder = spec.path();
  std::map<std::string, Path> files;
  for (const Path& file : Entries(folder)) {
    if (absl::AsciiStrToLower(file.extension().string()) == ".npy")
      files[LooseName(file.stem().string())] = file;
  }
  if (!files.contains("xtrain")) return std::nullopt;
  Splits splits;
  const auto open = [&](const std::string& split) -> absl::StatusOr<std::shared_ptr<ArrayDataset>> {
    if (!files.contains("y" + split))
      return BadInput(folder.string(), ": has no y_", split, ".npy");
    for (const Path& file : {files["x" + split], files["y" + split]}) {
      RETURN_IF_ERROR(check(file));
      splits.real_folders.insert(RealPath(file).parent_path());
    }
    return OpenPair(files["x" + split], files["y" + split]);
  };
  ASSIGN_OR_RETURN(const std::shared_ptr<ArrayDataset> train, open("train"));
  splits.train = splits.eval = train;
  const double share = spec.has_holdout() ? spec.holdout() : kDefaultHoldout;
  if (files.contains("xval") || files.contains("xtest")) {
    ASSIGN_OR_RETURN(splits.eval, open(files.contains("xval") ? "val" : "test"));
  } else if (share > 0 && train->size() > 1) {
    const int64_t count = std::clamp<int64_t>(
        std::llround(share * static_cast<double>(train->size())), 1, train->size() - 1);
    splits.eval = train->HoldOut(count, spec.holdout_seed());
    splits.notes.push_back(absl::StrCat("there is no validation set, so it holds out ",
                                        Count(count, "sample"), "; data.holdout changes that"));
  }
  return splits;
}

}  // namespace lockstep::data

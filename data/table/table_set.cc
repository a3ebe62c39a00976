#include "data/table/table_set.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <ranges>
#include <utility>

#include <absl/strings/match.h>
#include <google/protobuf/json/json.h>

#include "base/text.h"
#include "data/holdout.h"
#include "data/parse/cache.h"
#include "data/table/encoding.h"
#include "data/targets.h"

namespace lockstep::data {
namespace {

using job::Task;

constexpr int64_t kMaxCells = 500'000'000;

// One split's file.
class Columns {
 public:
  absl::Status Open(const Path& file, const v1::ParsedTable::Split& split, int64_t targets) {
    ASSIGN_OR_RETURN(file_, OpenForReading(file));
    rows_ = split.rows();
    const int64_t count = 1 + split.features_size() + targets;
    const bool fits =
        rows_ > 0 && rows_ <= 2 * kMaxCells / count && file_.Stamp().bytes == 8 * rows_ * count;
    return fits ? absl::OkStatus() : DamagedCache(file.parent_path());
  }

  absl::StatusOr<std::vector<double>> Read(int64_t column) const {
    ASSIGN_OR_RETURN(const std::string bytes, file_.ReadAt(8 * rows_ * column, 8 * rows_));
    std::vector<double> cells(rows_);
    std::ranges::copy(bytes, reinterpret_cast<char*>(cells.data()));
    return cells;
  }

 private:
  Descriptor file_;
  int64_t rows_ = 0;
};

// All of one file.
struct Rows {
  std::string source;
  // As TableEncoding::Encode gives them, a row after another.
  std::vector<float> cells;
  std::vector<int32_t> lines;
  std::vector<int32_t> labels;
};

class TableSet : public Dataset {
 public:
  TableSet(std::shared_ptr<const TableEncoding> encoding, std::shared_ptr<const Rows> rows,
           std::vector<int32_t> own)
      : encoding_(std::move(encoding)),
        rows_(std::move(rows)),
        own_(std::move(own)),
        shape_{1, 1, encoding_->width()},
        classes_(1 + std::ranges::max(rows_->labels)) {}

  int64_t size() const override { return std::ssize(own_); }
  ImageShape shape() const override { return shape_; }
  int64_t classes() const override { return classes_; }
  int32_t Label(int64_t index) const override { return rows_->labels[own_[index]]; }
  std::string label_source() const override { return rows_->source; }
  std::string NameOf(int64_t index) const override {
    return absl::StrCat(rows_->source, ":", rows_->lines[own_[index]]);
  }
  std::string TextOf(int64_t index) const override { return encoding_->TextOf(CellsOf(index)); }

  absl::Status Read(int64_t index, Image& image) const override {
    image.Resize(shape_);
    encoding_->Expand(CellsOf(index), image.pixels);
    return absl::OkStatus();
  }

  absl::Status Hash(FileHasher& /*files*/, Sha256& hash) override {
    for (int64_t index = 0; index < size(); ++index)
      hash.Add(BytesOf(CellsOf(index))).Add(BytesOf(std::span(&rows_->labels[own_[index]], 1)));
    return absl::OkStatus();
  }

 private:
  std::span<const float> CellsOf(int64_t index) const {
    const size_t width = encoding_->features.size();
    return std::span(rows_->cells).subspan(own_[index] * width, width);
  }

  const std::shared_ptr<const TableEncoding> encoding_;
  const std::shared_ptr<const Rows> rows_;
  const std::vector<int32_t> own_;
  const ImageShape shape_;
  const int64_t classes_;
};

class Reader {
 public:
  Reader(const v1::JobSpec& spec, const v1::Inputs* trained)
      : data_(spec.data()), task_(job::TaskOf(spec)), trained_(trained) {}

  absl::StatusOr<Splits> Read() {
    RETURN_IF_ERROR(ReadManifest());
    RETURN_IF_ERROR(ReadStart());
    RETURN_IF_ERROR(StartTargets());
    const Holdout holdout(data_, manifest_.has_eval() ? 0 : manifest_.train().rows());
    Columns columns;
    RETURN_IF_ERROR(columns.Open(folder_ / "train.bin", manifest_.train(), target_columns()));
    std::vector<int32_t> kept;
    std::vector<int32_t> held;
    for (int32_t row = 0; row < manifest_.train().rows(); ++row)
      (holdout.Has(row) ? held : kept).push_back(row);
    ASSIGN_OR_RETURN(TableEncoding encoding, FitEncoding(columns, kept));
    AddNotations(encoding.features);
    AddNotations(encoding.targets);
    splits_.table = std::make_shared<TableEncoding>(std::move(encoding));
    ASSIGN_OR_RETURN(auto rows, ReadRows(columns, manifest_.train(), data_.path(), 0));
    splits_.eval = splits_.train = std::make_shared<TableSet>(splits_.table, rows, std::move(kept));
    if (manifest_.has_eval()) {
      RETURN_IF_ERROR(columns.Open(folder_ / "eval.bin", manifest_.eval(), target_columns()));
      ASSIGN_OR_RETURN(rows, ReadRows(columns, manifest_.eval(), data_.eval_path(),
                                      manifest_.train().labels_size()));
      held.resize(manifest_.eval().rows());
      std::iota(held.begin(), held.end(), 0);
    } else if (!held.empty()) {
      splits_.has_holdout = true;
      splits_.notes.push_back(holdout.Describe("row"));
    }
    if (!held.empty())
      splits_.eval = std::make_shared<TableSet>(splits_.table, rows, std::move(held));
    return std::move(splits_);
  }

 private:
  int64_t target_columns() const {
    if (manifest_.unlabelled()) return 0;
    return task_ == Task::kRegression ? manifest_.targets_size() : 1;
  }

  absl::Status ReadManifest() {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(folder_ / "table.json", 1 << 30));
    if (!google::protobuf::json::JsonStringToMessage(text, &manifest_).ok() ||
        manifest_.format_version() != 1 || manifest_.train().features().empty() ||
        manifest_.classes_size() > kMaxClasses || (manifest_.unlabelled() && trained_ == nullptr))
      return DamagedCache(folder_);
    MarkAsUsed(folder_);
    splits_.real_folders = {RealPath(folder_)};
    splits_.class_names.assign(manifest_.classes().begin(), manifest_.classes().end());
    for (const std::string& note : manifest_.notes() | std::views::take(16))
      splits_.notes.push_back(note.substr(0, 2000));
    return absl::OkStatus();
  }

  absl::Status ReadStart() {
    if (trained_ != nullptr || !Exists(folder_ / kStartFile)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string text, ReadFile(folder_ / kStartFile, 1 << 30));
    if (!google::protobuf::json::JsonStringToMessage(text, &start_).ok())
      return DamagedCache(folder_);
    encoded_as_ = &start_;
    splits_.notes.emplace_back("the columns are encoded as they were for the starting weights");
    return absl::OkStatus();
  }

  absl::Status StartTargets() {
    if (!job::LearnsTargets(task_)) return absl::OkStatus();
    Targets::Labels labels = {
        {manifest_.targets().begin(), manifest_.targets().end()},
        {manifest_.train().labels().begin(), manifest_.train().labels().end()},
        manifest_.train().labels_size()};
    std::ranges::copy(manifest_.eval().labels(), std::back_inserter(labels.texts));
    splits_.targets = std::make_shared<Targets>();
    ASSIGN_OR_RETURN(*splits_.targets,
                     manifest_.unlabelled()
                         ? Targets::Unknown(task_, *trained_)
                         : At(data_.path(), Targets::Parse(task_, labels, trained_)));
    // The starting weights give the same quantities on their own scale.
    const auto is_same = [](const v1::Column& column, const std::string& name) {
      return column.std() > 0 && absl::EqualsIgnoreCase(column.name(), name);
    };
    if (start_.targets().empty() ||
        !std::ranges::equal(start_.targets(), manifest_.targets(), is_same))
      return absl::OkStatus();
    return splits_.targets->FitScale({}, &start_);
  }

  absl::StatusOr<TableEncoding> FitEncoding(const Columns& columns,
                                            const std::vector<int32_t>& rows) {
    TableEncoding encoding;
    for (const std::string& name : manifest_.targets())
      encoding.targets.emplace_back().set_name(name);
    encoding.file_width = manifest_.width();
    if (encoded_as_ != nullptr) {
      encoding.features.assign(encoded_as_->features().begin(), encoded_as_->features().end());
      return encoding;
    }
    std::vector<double> own(rows.size());
    for (int i = 0; i < manifest_.train().features_size(); ++i) {
      ASSIGN_OR_RETURN(const std::vector<double> cells, columns.Read(1 + i));
      std::ranges::transform(rows, own.begin(), [&](int32_t row) { return cells[row]; });
      encoding.features.push_back(TableEncoding::Fit(manifest_.train().features(i), own));
    }
    std::ranges::move(encoding.Describe(), std::back_inserter(splits_.notes));
    return encoding;
  }

  void AddNotations(std::vector<v1::Column>& columns) const {
    for (v1::Column& column : columns) {
      const auto found = manifest_.notations().find(column.name());
      if (found == manifest_.notations().end()) continue;
      column.set_decimal(found->second.decimal());
      column.clear_day_first();
      if (found->second.has_day_first()) column.set_day_first(found->second.day_first());
    }
  }

  absl::StatusOr<std::shared_ptr<const Rows>> ReadRows(const Columns& columns,
                                                       const v1::ParsedTable::Split& split,
                                                       const std::string& source,
                                                       int32_t first_label) {
    const std::vector<v1::Column>& features = splits_.table->features;
    const int width = split.features_size();
    if (width != std::ssize(features)) return DamagedCache(folder_);
    auto rows = std::make_shared<Rows>(source, std::vector<float>(split.rows() * width));
    ASSIGN_OR_RETURN(const std::vector<double> lines, columns.Read(0));
    for (const double line : lines)
      rows->lines.push_back(line >= 0 && line <= INT32_MAX ? static_cast<int32_t>(line) : 0);
    for (int i = 0; i < width; ++i) {
      ASSIGN_OR_RETURN(const std::vector<double> cells, columns.Read(1 + i));
      const std::vector<float> encoded =
          TableEncoding::Encode(features[i], split.features(i), cells);
      for (size_t row = 0; row < encoded.size(); ++row) rows->cells[row * width + i] = encoded[row];
      const int64_t strange =
          features[i].kind() == "category" ? std::ranges::count(encoded, -1.F) : 0;
      if (encoded_as_ == nullptr || strange == 0) continue;
      splits_.notes.push_back(absl::StrCat("warning: in ", Count(strange, "row"), " the column ",
                                           Quoted(features[i].name()),
                                           " has a category that the model has not learnt"));
    }
    rows->labels.resize(split.rows());
    RETURN_IF_ERROR(manifest_.unlabelled() ? absl::OkStatus()
                                           : ReadLabels(columns, split, first_label, rows->labels));
    return rows;
  }

  absl::Status ReadLabels(const Columns& columns, const v1::ParsedTable::Split& split,
                          int32_t first_label, std::vector<int32_t>& labels) const {
    const int64_t first_column = 1 + split.features_size();
    if (task_ != Task::kRegression) {
      ASSIGN_OR_RETURN(const std::vector<double> cells, columns.Read(first_column));
      const int count = task_ == Task::kMultiLabel ? split.labels_size() : manifest_.classes_size();
      for (size_t row = 0; row < cells.size(); ++row) {
        if (std::isnan(cells[row]) || cells[row] < 0 || cells[row] >= count)
          return DamagedCache(folder_);
        labels[row] = static_cast<int32_t>(cells[row]) + (splits_.targets ? first_label : 0);
      }
      return absl::OkStatus();
    }
    std::vector<double>& numbers = splits_.targets->numbers;
    const int64_t width = splits_.targets->width();
    const int64_t start = std::ssize(numbers);
    std::iota(labels.begin(), labels.end(), start / width);
    numbers.resize(start + split.rows() * width);
    for (int64_t i = 0; i < target_columns(); ++i) {
      ASSIGN_OR_RETURN(const std::vector<double> cells, columns.Read(first_column + i));
      for (int64_t row = 0; row < split.rows(); ++row)
        numbers[start + row * width + i] = cells[row];
    }
    return absl::OkStatus();
  }

  const v1::DataSpec& data_;
  const Task task_;
  const v1::Inputs* const trained_;
  v1::Inputs start_;
  // One of those two, or null if the encoding is to be fitted.
  const v1::Inputs* encoded_as_ = trained_;
  const Path folder_ = TableFolder(data_.table());
  v1::ParsedTable manifest_;
  Splits splits_;
};

}  // namespace

Path TableFolder(const std::string& name) { return CacheFolder() / "tables" / name; }

absl::StatusOr<Splits> OpenTable(const v1::JobSpec& spec, const v1::Inputs* trained) {
  return Reader(spec, trained).Read();
}

}  // namespace lockstep::data

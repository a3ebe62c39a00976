#include "data/formats/cifar.h"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "base/sha256.h"
#include "base/text.h"
#include "base/unicode.h"

namespace lockstep::data {
namespace {

constexpr ImageShape kShape = {32, 32, 3};

struct Kind {
  // The label is the last of them.
  int64_t label_bytes;
  int64_t classes;
  std::string_view train_prefix;
  std::string_view eval_file;
  std::string_view names_file;
};

constexpr Kind kTen = {1, 10, "data_batch", "test_batch.bin", "batches.meta.txt"};
constexpr Kind kHundred = {2, 100, "train.", "test.bin", "fine_label_names.txt"};

class Cifar : public Dataset {
 public:
  explicit Cifar(const Kind& kind) : kind_(kind) {}

  absl::Status Add(const Path& file, bool pixels) {
    const absl::StatusOr<std::string> bytes = ReadFile(file, int64_t{1} << 30);
    RETURN_IF_ERROR(AsBadInput(bytes.status()));
    if (first_file_.empty()) first_file_ = file;
    const int64_t record = kind_.label_bytes + kShape.floats();
    if (bytes->empty() || std::ssize(*bytes) % record != 0) {
      return BadInput(file.string(), ": is not whole records of ", record,
                      " bytes; is it cut short?");
    }
    for (int64_t at = kind_.label_bytes; at < std::ssize(*bytes); at += record) {
      labels_.push_back((*bytes)[at - 1]);
      if (labels_.back() >= kind_.classes) {
        return BadInput(file.string(), ": record ", at / record, " has the label ", labels_.back(),
                        ", outside 0 to ", kind_.classes - 1);
      }
      if (pixels) planes_.append(*bytes, at, kShape.floats());
    }
    return absl::OkStatus();
  }

  int64_t size() const override { return std::ssize(labels_); }
  ImageShape shape() const override { return kShape; }
  int64_t classes() const override { return kind_.classes; }
  int32_t Label(int64_t index) const override { return labels_[index]; }
  std::string label_source() const override { return first_file_; }

  absl::Status Hash(FileHasher& /*files*/, Sha256& hash) override {
    hash.Add(planes_).Add(BytesOf(std::span(labels_)));
    return absl::OkStatus();
  }

  absl::Status Read(int64_t index, Image& image) const override {
    constexpr int64_t kArea = kShape.height * kShape.width;
    image.Resize(kShape);
    for (int64_t i = 0; i < kShape.floats(); ++i) {
      const auto byte = static_cast<uint8_t>(planes_[index * kShape.floats() + i]);
      image.pixels[i % kArea * 3 + i / kArea] = static_cast<float>(byte) / 255;
    }
    return absl::OkStatus();
  }

 private:
  const Kind& kind_;
  Path first_file_;
  std::vector<uint8_t> labels_;
  std::string planes_;
};

absl::StatusOr<std::optional<Splits>> OpenKind(const Kind& kind, const Path& folder, bool pixels) {
  const auto train = std::make_shared<Cifar>(kind);
  const auto eval = std::make_shared<Cifar>(kind);
  Splits splits = {train, eval};
  for (const Path& file : Entries(folder)) {
    const std::string name = absl::AsciiStrToLower(file.filename().string());
    if (name == kind.names_file) {
      const std::string text = DecodeText(ReadFile(file, 1 << 16).value_or("")).value_or("");
      splits.class_names = absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
    } else if (name == kind.eval_file ||
               (name.starts_with(kind.train_prefix) && name.ends_with(".bin"))) {
      RETURN_IF_ERROR((name == kind.eval_file ? eval : train)->Add(file, pixels));
    } else {
      continue;
    }
    splits.real_folders.insert(RealPath(file).parent_path());
  }
  if (train->size() == 0) return std::nullopt;
  if (eval->size() == 0) return BadInput(folder.string(), ": has no ", kind.eval_file);
  if (std::ssize(splits.class_names) != kind.classes) splits.class_names.clear();
  return splits;
}

}  // namespace

absl::StatusOr<std::optional<Splits>> OpenCifar(const Path& folder, bool pixels) {
  for (const Path& place : {folder, folder / "cifar-10-batches-bin", folder / "cifar-100-binary"}) {
    for (const Kind* kind : {&kTen, &kHundred}) {
      ASSIGN_OR_RETURN(std::optional<Splits> splits, OpenKind(*kind, place, pixels));
      if (splits) return splits;
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::data

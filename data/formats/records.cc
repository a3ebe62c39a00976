#include "data/formats/records.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include <google/protobuf/json/json.h>

#include "base/text.h"
#include "data/dataset.h"
#include "job/schema.h"
#include "ops/defs/integer_math.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxRecords = 1'000'000'000;
constexpr int32_t kMaxLength = 1 << 24;
// In one field of a sample that is padded to the longest length.
constexpr int64_t kMaxPaddedElements = 1 << 30;

absl::Status CheckManifest(const v1::Records& manifest) {
  if (manifest.train_samples() < 1 || manifest.eval_samples() < 0 ||
      std::max(manifest.train_samples(), manifest.eval_samples()) > kMaxRecords)
    return BadInput("must have from 1 to ", Count(kMaxRecords, "sample"));
  if (manifest.lengths_size() > std::ssize(ops::Lengths()))
    return BadInput("lengths: has too many");
  for (const v1::Records::Length& length : manifest.lengths()) {
    if (length.multiple() < 1 || length.longest() < 1 || length.longest() > kMaxLength)
      return BadInput("lengths: must be from 1 to ", WithCommas(kMaxLength));
  }
  for (const v1::DataField& field : manifest.fields()) {
    if (field.has_length() && field.length() >= manifest.lengths_size())
      return BadInput("fields: ", Quoted(field.name()), " has a length that is not listed");
  }
  ASSIGN_OR_RETURN(const ops::Schema schema, At("fields", job::SchemaOf(manifest.fields())));
  for (const ops::Field& field : schema) {
    const int64_t rows = field.length < 0 ? 1 : manifest.lengths(field.length).longest();
    if (rows * ops::Elements(field.shape) > kMaxPaddedElements)
      return BadInput("fields: ", Quoted(field.name), " is over the limit of ",
                      Count(kMaxPaddedElements, "element"), " in a sample");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Records> RecordSet::ReadManifest(const Path& folder) {
  const Path file = folder / kRecordsFile;
  const absl::StatusOr<std::string> text = ReadFile(file, 1 << 20);
  RETURN_IF_ERROR(AsBadInput(text.status()));
  v1::Records manifest;
  if (!google::protobuf::json::JsonStringToMessage(*text, &manifest).ok() ||
      manifest.format_version() != 1)
    return BadInput(file.string(), ": is damaged, or from a later version of lockstep");
  RETURN_IF_ERROR(At(file.string(), CheckManifest(manifest)));
  return manifest;
}

absl::StatusOr<std::shared_ptr<RecordSet>> RecordSet::Open(const Path& folder,
                                                           const v1::Records& manifest,
                                                           const std::string& split,
                                                           int64_t samples) {
  auto set = std::make_shared<RecordSet>();
  set->folder_ = folder;
  set->manifest_ = manifest;
  set->size_ = samples;
  ASSIGN_OR_RETURN(set->schema_, job::SchemaOf(manifest.fields()));
  for (int i = 0; i < manifest.fields_size(); ++i)
    RETURN_IF_ERROR(set->files_.emplace_back().Open(folder / absl::StrCat(split, "-", i, ".bin")));
  for (int i = 0; i < manifest.lengths_size(); ++i) {
    RETURN_IF_ERROR(set->ReadEnds(folder / absl::StrCat(split, "-ends-", i, ".bin"),
                                  manifest.lengths(i).longest()));
  }
  for (size_t i = 0; i < set->schema_.size(); ++i) {
    const StableFile& file = set->files_[i];
    if (file.bytes() / set->RowBytes(i) != set->RowsOf(i, samples - 1).end)
      return BadInput(file.path().string(), ": does not have the size that ", kRecordsFile,
                      " gives it");
  }
  return set;
}

absl::Status RecordSet::ReadEnds(const Path& file, int32_t longest) {
  StableFile& ends = files_.emplace_back();
  RETURN_IF_ERROR(ends.Open(file));
  if (ends.bytes() != 8 * size_)
    return BadInput(file.string(), ": must have ", Count(size_, "number"));
  ASSIGN_OR_RETURN(const std::string bytes, ends.Read(0, ends.bytes()));
  std::vector<int64_t>& starts = starts_.emplace_back(size_ + 1);
  std::memcpy(&starts[1], bytes.data(), bytes.size());
  const auto is_wrong = [&](int64_t start, int64_t end) {
    return end < start || end - start > longest;
  };
  if (std::ranges::adjacent_find(starts, is_wrong) == starts.end()) return absl::OkStatus();
  return BadInput(file.string(), ": has a length outside 0 to ", WithCommas(longest));
}

Range RecordSet::RowsOf(size_t field, int64_t index) const {
  const int length = schema_[field].length;
  return length < 0 ? Range{index, index + 1}
                    : Range{starts_[length][index], starts_[length][index + 1]};
}

int64_t RecordSet::RowBytes(size_t field) const {
  const bool is_narrow = manifest_.fields(static_cast<int>(field)).type() == v1::ELEMENT_TYPE_UINT8;
  return ops::Elements(schema_[field].shape) * (is_narrow ? 1 : 4);
}

ops::Lengths RecordSet::longest() const {
  ops::Lengths lengths{};
  std::ranges::transform(manifest_.lengths(), lengths.begin(), &v1::Records::Length::longest);
  return lengths;
}

ops::Lengths RecordSet::LengthsOf(std::span<const int64_t> indices) const {
  ops::Lengths lengths = longest();
  for (int i = 0; i < manifest_.lengths_size(); ++i) {
    int64_t most = 1;
    for (const int64_t index : indices)
      most = std::max(most, starts_[i][index + 1] - starts_[i][index]);
    lengths[i] = static_cast<int32_t>(
        std::min<int64_t>(RoundUp(most, manifest_.lengths(i).multiple()), lengths[i]));
  }
  return lengths;
}

absl::Status RecordSet::Read(size_t field, int64_t index, std::span<float> to) const {
  const v1::DataField& given = manifest_.fields(static_cast<int>(field));
  const Range rows = RowsOf(field, index);
  ASSIGN_OR_RETURN(const std::string bytes,
                   files_[field].Read(rows.begin * RowBytes(field), rows.size() * RowBytes(field)));
  if (given.type() == v1::ELEMENT_TYPE_UINT8) {
    std::ranges::transform(bytes, to.begin(),
                           [](uint8_t byte) { return std::bit_cast<float>(int32_t{byte}); });
  } else {
    std::memcpy(to.data(), bytes.data(), bytes.size());
  }
  const auto padding = static_cast<float>(given.padding());
  std::ranges::fill(to.subspan(rows.size() * ops::Elements(schema_[field].shape)),
                    schema_[field].dtype == ops::DType::kF32
                        ? padding
                        : std::bit_cast<float>(ops::Truncated(padding)));
  return absl::OkStatus();
}

absl::Status RecordSet::Hash(FileHasher& files, Sha256& hash) {
  hash.Add(absl::StrCat(size_, " of ", manifest_.SerializeAsString(), "\n"));
  for (StableFile& file : files_) {
    ASSIGN_OR_RETURN(const Digest digest, file.Hash(files));
    hash.Add(BytesOf(std::span<const uint8_t>(digest)));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data

#include "data/image/image_set.h"

#include <algorithm>
#include <utility>

#include "base/sha256.h"
#include "base/text.h"
#include "data/file_hasher.h"
#include "data/image/resample.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxFileBytes = 512 << 20;

class ImageSet : public Dataset {
 public:
  explicit ImageSet(Listing listing)
      : listing_(std::move(listing)),
        classes_(1 + std::ranges::max(listing_.entries, {}, &Listing::Entry::label).label) {
    shape_ = CommonShape();
  }

  int64_t size() const final { return std::ssize(listing_.entries); }
  ImageShape shape() const override { return shape_; }
  int64_t classes() const override { return classes_; }
  int32_t Label(int64_t index) const override { return listing_.entries[index].label; }
  std::string label_source() const override { return listing_.source; }

  std::string NameOf(int64_t index) const override {
    const Listing::Entry& entry = listing_.entries[index];
    return entry.shard < 0
               ? FileOf(entry).string()
               : absl::StrCat(listing_.shards[entry.shard].path.string(), ":", entry.name);
  }

  std::string IdentityOf(int64_t index) const override {
    return absl::StrCat(listing_.entries[index].name, " ", listing_.entries[index].bytes);
  }

  absl::StatusOr<bool> ReadEncoded(int64_t index, std::string& bytes) const final {
    const Listing::Entry& entry = listing_.entries[index];
    if (entry.bytes > kMaxFileBytes)
      return absl::DataLossError("is over the limit of " + FormatBytes(kMaxFileBytes));
    const absl::StatusOr<Descriptor> file = OpenForReading(FileOf(entry));
    if (!file.ok()) return BadInput("cannot be opened (", file.status().message(), ")");
    ASSIGN_OR_RETURN(bytes, file->ReadAt(entry.offset, entry.bytes));
    const FileStamp stamp = file->Stamp();
    // A new owner or mode changes the stamp too.
    const bool same =
        stamp == entry.stamp || (stamp.bytes == entry.stamp.bytes && !digests_.empty() &&
                                 DigestOf(bytes) == digests_[index]);
    if (!same || std::ssize(bytes) != entry.bytes)
      return BadInput("has changed since the job began");
    return true;
  }

  absl::Status Hash(FileHasher& files, Sha256& hash) override {
    const auto extent_of = [&](int64_t index) {
      const Listing::Entry& entry = listing_.entries[index];
      return Extent{FileOf(entry), entry.offset, entry.bytes, entry.stamp};
    };
    if (digests_.empty()) {
      ASSIGN_OR_RETURN(digests_, files.Hash(size(), extent_of));
    }
    hash.Add(BytesOf(std::span(digests_)));
    for (const Listing::Entry& entry : listing_.entries)
      hash.Add(BytesOf(std::span(&entry.label, 1)));
    return absl::OkStatus();
  }

  absl::Status Read(int64_t index, Image& image) const override {
    std::string bytes;
    RETURN_IF_ERROR(ReadEncoded(index, bytes).status());
    ASSIGN_OR_RETURN(const ImageShape shape, ShapeOfImage(bytes));
    if (shape.floats() > kMaxImageValues) {
      return BadInput("is ", ToString(shape),
                      ", which is too large unless the first transform resizes it");
    }
    RgbImage decoded;
    RETURN_IF_ERROR(DecodeImage(bytes, decoded));
    ToImage(decoded, image);
    return absl::OkStatus();
  }

 private:
  Path FileOf(const Listing::Entry& entry) const {
    return entry.shard < 0 ? listing_.root / entry.name : listing_.shards[entry.shard].plain;
  }

  ImageShape CommonShape() const {
    constexpr ImageShape kVarious = {0, 0, 3};
    std::optional<ImageShape> common;
    std::string bytes;
    for (int64_t index = 0; index < size(); index += CeilDiv(size(), 32)) {
      if (!ReadEncoded(index, bytes).ok()) continue;
      const absl::StatusOr<ImageShape> shape = ShapeOfImage(bytes);
      if (!shape.ok()) continue;
      if (common && *common != *shape) return kVarious;
      common = *shape;
    }
    return common.value_or(kVarious);
  }

  const Listing listing_;
  const int64_t classes_;
  // Empty until it is hashed.
  std::vector<Digest> digests_;
  ImageShape shape_;
};

}  // namespace

std::shared_ptr<Dataset> NewImageSet(Listing listing) {
  return std::make_shared<ImageSet>(std::move(listing));
}

}  // namespace lockstep::data

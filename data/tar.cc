#include "data/tar.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include "base/math.h"
#include "base/text.h"
#include "data/picture.h"

namespace lockstep::data {
namespace {

constexpr int64_t kBlock = 512;

std::string TextIn(std::string_view field) {
  return std::string(field.substr(0, field.find('\0')));
}

// Octal; or, after a first byte with its top bit set, binary.
int64_t NumberIn(std::string_view field) {
  const bool binary = (field[0] & 0x80) != 0;
  int64_t number = 0;
  for (const char c : binary ? field.substr(field.size() - 7) : field) {
    if (binary) number = number << 8 | static_cast<uint8_t>(c);
    if (!binary && c >= '0' && c <= '7') number = number * 8 + (c - '0');
  }
  return number;
}

bool HasRightChecksum(std::string header) {
  const int64_t stored = NumberIn(header.substr(148, 8));
  header.replace(148, 8, 8, ' ');
  return stored == std::accumulate(header.begin(), header.end(), 0,
                                   [](int sum, uint8_t byte) { return sum + byte; });
}

// Each record is "LENGTH KEY=VALUE\n".
std::string PathInPaxRecords(std::string_view records) {
  for (const std::string_view record : absl::StrSplit(records, '\n')) {
    const std::string_view pair = record.substr(record.find(' ') + 1);
    if (pair.starts_with("path=")) return std::string(pair.substr(5));
  }
  return "";
}

// Collects the members that share a key into samples.
class Shard {
 public:
  Shard(const Descriptor& file, Listing& listing) : file_(file), listing_(listing) {}

  absl::Status Add(const TarMember& member) {
    if (IsHidden(member.name)) return absl::OkStatus();
    const std::string key =
        member.name.substr(0, member.name.find('.', member.name.rfind('/') + 1));
    if (key != key_) {
      RETURN_IF_ERROR(Finish());
      key_ = key;
    }
    if (IsPictureName(member.name)) {
      if (!picture_) picture_ = member;
    } else if (absl::EndsWithIgnoreCase(member.name, ".cls")) {
      ASSIGN_OR_RETURN(label_, file_.ReadAt(member.offset, std::min<int64_t>(member.bytes, 1000)));
      absl::StripAsciiWhitespace(&label_);
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    const std::optional<TarMember> picture = std::exchange(picture_, std::nullopt);
    const std::string label = std::exchange(label_, "");
    if (!picture) return absl::OkStatus();
    if (label.empty())
      return BadInput(Quoted(picture->name), " has no ", Quoted(key_ + ".cls"), " next to it");
    if (picture->offset + picture->bytes > stamp_.bytes)
      return BadInput("is cut short in ", Quoted(picture->name));
    listing_.entries.push_back({picture->name, listing_.NumberOf(label),
                                static_cast<int32_t>(listing_.archives.size()), picture->offset,
                                picture->bytes, stamp_});
    return absl::OkStatus();
  }

 private:
  const Descriptor& file_;
  const FileStamp stamp_ = file_.Stamp();
  Listing& listing_;
  std::string key_;
  std::optional<TarMember> picture_;
  std::string label_;
};

absl::Status AddShard(const Path& path, Listing& listing) {
  ASSIGN_OR_RETURN(const Descriptor file, OpenForReading(path));
  Shard shard(file, listing);
  RETURN_IF_ERROR(At(path.string(), WalkTar(std::bind_front(&Descriptor::ReadAt, &file),
                                            std::bind_front(&Shard::Add, &shard))));
  RETURN_IF_ERROR(At(path.string(), shard.Finish()));
  listing.archives.push_back(path);
  listing.real_folders.insert(RealPath(path).parent_path());
  return absl::OkStatus();
}

}  // namespace

absl::Status WalkTar(const TarSource& read,
                     const std::function<absl::Status(const TarMember&)>& visit) {
  std::string long_name;
  for (int64_t offset = 0;;) {
    ASSIGN_OR_RETURN(const std::string header, read(offset, kBlock));
    if (offset == 0 && header.starts_with("\x1F\x8B")) {
      return BadInput("is compressed, and so cannot be read out of order; gunzip it");
    }
    if (header.size() < kBlock) return BadInput("is cut short, or not a tar file");
    if (header == std::string(kBlock, '\0')) return absl::OkStatus();
    if (!HasRightChecksum(header)) return BadInput("has no tar header at byte ", offset);
    TarMember member = {TextIn(header.substr(0, 100)), offset + kBlock,
                        NumberIn(header.substr(124, 12))};
    offset = member.offset + RoundUp(member.bytes, kBlock);
    const char kind = header[156];
    if (kind == 'L' || kind == 'x') {
      ASSIGN_OR_RETURN(const std::string extra,
                       read(member.offset, std::min<int64_t>(member.bytes, 1 << 16)));
      long_name = kind == 'L' ? TextIn(extra) : PathInPaxRecords(extra);
      continue;
    }
    if (TextIn(header.substr(257, 6)) == "ustar" && header[345] != '\0') {
      member.name = TextIn(header.substr(345, 155)) + "/" + member.name;
    }
    if (!long_name.empty()) member.name = std::exchange(long_name, "");
    if (kind == '0' || kind == '\0') {
      RETURN_IF_ERROR(visit(member));
    }
  }
}

absl::StatusOr<Listing> ListShards(const std::vector<Path>& archives) {
  Listing listing;
  listing.root = listing.source = archives[0].parent_path();
  for (const Path& path : archives) RETURN_IF_ERROR(AsBadInput(AddShard(path, listing)));
  return listing;
}

}  // namespace lockstep::data

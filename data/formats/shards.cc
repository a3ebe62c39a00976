#include "data/formats/shards.h"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>

#include "base/text.h"
#include "data/formats/archive.h"
#include "data/formats/unpacked.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

using Member = ArchiveReader::Member;

bool IsLabel(const Member& member) { return HasExtension(member.name, {".cls"}); }

// The members that share a key.
struct ShardSample {
  std::string key;
  std::vector<Member> images;
  std::optional<std::string> label;
};

class ShardReader {
 public:
  explicit ShardReader(const Path& folder) { listing_.root = listing_.source = folder; }

  absl::Status Add(const Path& path, const Progress& progress) {
    ASSIGN_OR_RETURN(auto reader, At(path.string(), ArchiveReader::Open(path)));
    Path plain = path;
    if (reader->is_compressed()) {
      reader.reset();
      ASSIGN_OR_RETURN(plain, Decompressed(path, progress));
      ASSIGN_OR_RETURN(reader, At(path.string(), ArchiveReader::Open(plain)));
    }
    ASSIGN_OR_RETURN(const Descriptor file, OpenForReading(plain));
    stamp_ = file.Stamp();
    RETURN_IF_ERROR(At(path.string(), ReadSamples(*reader, file)));
    listing_.shards.push_back({path, plain});
    listing_.real_folders.insert(RealPath(path).parent_path());
    return absl::OkStatus();
  }

  Listings Finish() {
    Listings listings = {std::move(listing_)};
    if (extras_ > 0) {
      listings.notes.push_back(absl::StrCat("left out ", Count(extras_, "further image"),
                                            " of the samples in the shards, such as ",
                                            Quoted(first_extra_)));
    }
    return listings;
  }

 private:
  absl::Status ReadSamples(ArchiveReader& reader, const Descriptor& file) {
    ShardSample sample;
    while (true) {
      ASSIGN_OR_RETURN(const std::optional<Member> member, reader.Next());
      if (!member) return AddSample(sample);
      const std::string& name = member->name;
      if (IsHidden(name) || (!IsLabel(*member) && !IsAnyImageName(name))) continue;
      if (!member->is_plain) return BadInput(Quoted(name), " is a link or a special file");
      if (member->offset + member->bytes > stamp_.bytes)
        return BadInput("is cut short in ", Quoted(name));
      if (std::string key = name.substr(0, name.find('.', name.rfind('/') + 1));
          key != sample.key) {
        RETURN_IF_ERROR(AddSample(std::exchange(sample, {std::move(key)})));
      }
      if (!IsLabel(*member)) {
        sample.images.push_back(*member);
        continue;
      }
      if (sample.label)
        return BadInput("has two labels for ", Quoted(sample.key),
                        "; does a dot in their names hide that they are two samples?");
      ASSIGN_OR_RETURN(const std::string text,
                       file.ReadAt(member->offset, std::min<int64_t>(member->bytes, 1000)));
      sample.label = absl::StripAsciiWhitespace(text);
    }
  }

  absl::Status AddSample(const ShardSample& sample) {
    if (sample.images.empty() && !sample.label) return absl::OkStatus();
    if (sample.images.empty())
      return BadInput(Quoted(sample.key + ".cls"), " has no ", kImageFormats, " file next to it");
    // Of `7.png` and `7.mask.png`, the first is the sample's own.
    const auto is_own = [&](const Member& member) {
      return sample.images.size() == 1 || member.name.rfind('.') == sample.key.size();
    };
    if (std::ranges::count_if(sample.images, is_own) != 1) {
      return BadInput("has both ", Quoted(sample.images[0].name), " and ",
                      Quoted(sample.images[1].name),
                      ", and either could be the image to learn from");
    }
    const Member& image = *std::ranges::find_if(sample.images, is_own);
    if (!IsImageName(image.name)) return UnreadableImage(image.name);
    const std::string label = sample.label.value_or("");
    if (label.empty())
      return BadInput(Quoted(image.name), " has no ", Quoted(sample.key + ".cls"), " next to it");
    for (const Member& other : sample.images) {
      if (&other != &image && extras_++ == 0) first_extra_ = other.name;
    }
    listing_.entries.push_back({image.name, listing_.NumberOf(label),
                                static_cast<int32_t>(listing_.shards.size()), image.offset,
                                image.bytes, stamp_});
    return absl::OkStatus();
  }

  Listing listing_;
  FileStamp stamp_;
  int64_t extras_ = 0;
  std::string first_extra_;
};

}  // namespace

bool IsShard(const Path& file) {
  if (!IsTarName(file.native())) return false;
  const auto reader = ArchiveReader::Open(file);
  for (int i = 0; reader.ok() && i < 1000; ++i) {
    const absl::StatusOr<std::optional<Member>> member = (*reader)->Next();
    if (!member.ok()) return true;
    if (!member->has_value()) return false;
    if (IsLabel(member->value())) return true;
  }
  return !reader.ok();
}

absl::StatusOr<Listings> ListShards(const std::vector<Path>& files, const Progress& progress) {
  ShardReader reader(files[0].parent_path());
  for (const Path& file : files) RETURN_IF_ERROR(reader.Add(file, progress));
  return reader.Finish();
}

}  // namespace lockstep::data

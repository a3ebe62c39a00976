#include "data/image/packed.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "data/formats/parquet_files.h"
#include "data/parse/cache.h"
#include "data/splits.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxIndexBytes = int64_t{4} << 30;

struct PackedManifest {
  using Texts = std::vector<std::string>;

  static absl::StatusOr<PackedManifest> Read(const Path& folder) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(folder / kPackedManifest, 256 << 20));
    const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    try {
      PackedManifest manifest = {
          json.at("train").get<Texts>(),   json.value("eval", Texts()),
          json.at("targets").get<Texts>(), json.at("classes").get<Texts>(),
          json.at("notes").get<Texts>(),   json.at("own_eval_path").get<bool>()};
      const bool is_sound = json.at("format_version") == 1 && !manifest.targets.empty() &&
                            manifest.classes.size() <= kMaxClasses;
      if (!is_sound) return DamagedCache(folder);
      return manifest;
    } catch (const nlohmann::json::exception&) {
      return DamagedCache(folder);
    }
  }

  Texts train;
  Texts eval;
  Texts targets;
  Texts classes;
  Texts notes;
  // Otherwise the files for evaluation are under data.path too.
  bool own_eval_path = false;
};

absl::StatusOr<Listing> ListPackedSplit(const Path& folder, const std::string& split,
                                        const PackedManifest& manifest, const Path& source) {
  const Path images = folder / (split + ".bin");
  Listing listing = {.root = folder,
                     .source = source,
                     .classes = manifest.classes,
                     .label_heading = manifest.targets.size() == 1 ? manifest.targets[0] : "",
                     .target_headings = manifest.targets,
                     .real_folders = {RealPath(folder)}};
  for (const std::string& name : split == "train" ? manifest.train : manifest.eval)
    listing.shards.push_back({ParquetPath(source, name), images});
  ASSIGN_OR_RETURN(const Descriptor file, OpenForReading(images));
  const FileStamp stamp = file.Stamp();
  ASSIGN_OR_RETURN(const std::string index, ReadFile(folder / (split + ".index"), kMaxIndexBytes));
  int64_t offset = 0;
  for (const std::string_view record : absl::StrSplit(index, '\0', absl::SkipEmpty())) {
    const std::vector<std::string> cells = absl::StrSplit(record, absl::MaxSplits(' ', 3));
    int32_t shard = 0;
    int64_t bytes = 0;
    if (cells.size() != 4 || !absl::SimpleAtoi(cells[0], &shard) || shard < 0 ||
        shard >= std::ssize(listing.shards) || !absl::SimpleAtoi(cells[2], &bytes) || bytes < 0 ||
        bytes > stamp.bytes - offset) {
      return DamagedCache(folder);
    }
    listing.entries.push_back({cells[1], listing.NumberOf(cells[3]), shard, offset, bytes, stamp});
    offset += bytes;
  }
  if (listing.entries.empty() || offset != stamp.bytes) return DamagedCache(folder);
  return listing;
}

}  // namespace

Path ImagesFolder(const std::string& name) { return CacheFolder() / "pictures" / name; }

absl::StatusOr<Listings> ListPacked(const v1::DataSpec& spec) {
  const Path folder = ImagesFolder(spec.pictures());
  ASSIGN_OR_RETURN(const PackedManifest manifest, PackedManifest::Read(folder));
  MarkAsUsed(folder);
  Listings listings;
  ASSIGN_OR_RETURN(listings.train, ListPackedSplit(folder, "train", manifest, spec.path()));
  if (!manifest.eval.empty()) {
    ASSIGN_OR_RETURN(listings.eval,
                     ListPackedSplit(folder, "eval", manifest,
                                     manifest.own_eval_path ? spec.eval_path() : spec.path()));
  }
  for (const std::string& note : manifest.notes | std::views::take(16))
    listings.notes.push_back(note.substr(0, 2000));
  return listings;
}

}  // namespace lockstep::data

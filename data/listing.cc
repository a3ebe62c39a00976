#include "data/listing.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <utility>

#include <absl/strings/ascii.h>

#include "base/text.h"
#include "data/picture.h"

namespace lockstep::data {
namespace {

// `above` has the folders on the way here, so that a link back to one of them is not followed.
absl::Status AddPicturesUnder(const Path& name, const std::string& label, std::vector<Path>& above,
                              Listing& listing) {
  const Path folder = listing.root / name;
  if (std::ranges::count(above, RealPath(folder)) > 0) return absl::OkStatus();
  if (above.size() > 32) return BadInput(folder.string(), ": is over 32 folders deep");
  above.push_back(RealPath(folder));
  RETURN_IF_ERROR(CheckReadable(folder));
  for (const Path& entry : Entries(folder)) {
    if (IsHidden(entry)) continue;
    if (IsFolder(entry)) {
      RETURN_IF_ERROR(AddPicturesUnder(name / entry.filename(), label, above, listing));
    } else if (IsPictureName(entry.native())) {
      RETURN_IF_ERROR(listing.AddFile(name / entry.filename(), label));
    } else {
      ++listing.passed_over;
    }
  }
  above.pop_back();
  return absl::OkStatus();
}

}  // namespace

int32_t Listing::NumberOf(const std::string& label) {
  return labels.try_emplace(label, labels.size()).first->second;
}

absl::Status Listing::AddFile(std::string name, const std::string& label) {
  const Path path = root / name;
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0) return AsBadInput(ErrnoStatus(path.string()));
  if (S_ISLNK(info.st_mode)) {
    if (stat(path.c_str(), &info) != 0) return AsBadInput(ErrnoStatus(path.string()));
    real_folders.insert(RealPath(path).parent_path());
  } else if (std::exchange(last_folder, path.parent_path()) != path.parent_path()) {
    real_folders.insert(RealPath(path).parent_path());
  }
  entries.push_back({std::move(name), NumberOf(label), -1, 0, info.st_size, StampOf(info)});
  return absl::OkStatus();
}

bool IsHidden(const Path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

bool NamesTraining(std::string_view name) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"train", "training", "trainset", "trainingset"});
  return std::ranges::count(kNames, LooseName(name)) > 0;
}

std::optional<int> RankAsEvaluation(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"val", "valid", "validation", "eval", "dev", "test", "testing", "testset"});
  const auto* found = std::ranges::find(kNames, LooseName(name));
  return found == kNames.end() ? std::nullopt
                               : std::optional(static_cast<int>(found - kNames.begin()));
}

bool HasExtension(const Path& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, absl::AsciiStrToLower(path.extension().string())) > 0;
}

bool IsTable(const Path& path) { return HasExtension(path, {".csv", ".tsv"}); }

absl::StatusOr<Listing> ListClassFolders(const Path& folder) {
  Listing listing;
  listing.root = listing.source = folder;
  listing.may_be_numbered = false;
  std::vector<Path> above = {RealPath(folder)};
  for (const Path& entry : Entries(folder)) {
    if (IsHidden(entry)) continue;
    if (IsFolder(entry)) {
      RETURN_IF_ERROR(AddPicturesUnder(entry.filename(), entry.filename(), above, listing));
    } else {
      ++listing.passed_over;
    }
  }
  return listing;
}

absl::StatusOr<Listing> ListUnlabelled(const std::vector<Path>& paths) {
  Listing listing;
  for (const Path& path : paths) {
    std::vector<Path> above;
    RETURN_IF_ERROR(IsFolder(path) ? AddPicturesUnder(path, "", above, listing)
                                   : listing.AddFile(path, ""));
  }
  return listing;
}

}  // namespace lockstep::data

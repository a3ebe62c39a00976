#include "data/image/listing.h"

#include <sys/stat.h>

#include <utility>

#include "base/text.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

std::optional<Role> RoleOf(const Listing::Entry& entry) {
  for (const Path& folder : Path(entry.name).parent_path()) {
    if (const std::optional<SplitName> split = SplitNamed(folder.native())) return split->role;
  }
  return std::nullopt;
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

Listings SplitByFolders(Listing all) {
  std::set<Role> roles;
  for (const Listing::Entry& entry : all.entries) {
    const std::optional<Role> role = RoleOf(entry);
    if (!role) return {std::move(all)};
    roles.insert(*role);
  }
  if (!roles.contains(Role::kTrain) || roles.size() == 1) return {std::move(all)};
  std::vector<Listing::Entry> entries = std::exchange(all.entries, {});
  Listing eval = all;
  for (Listing::Entry& entry : entries) {
    const std::optional<Role> role = RoleOf(entry);
    if (role == Role::kTrain || role == *std::next(roles.begin()))
      (role == Role::kTrain ? all : eval).entries.push_back(std::move(entry));
  }
  const int64_t others = std::ssize(entries) - std::ssize(all.entries) - std::ssize(eval.entries);
  Listings listings = {std::move(all), std::move(eval)};
  if (others > 0 && !IsFolder(listings.train.source))
    listings.notes = {absl::StrCat("left out ", Count(others, "row"),
                                   " of the test set, since there is a validation set")};
  return listings;
}

}  // namespace lockstep::data

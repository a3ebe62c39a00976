#include "data/image/image_finder.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "base/text.h"

namespace lockstep::data {
namespace {

// With more, they are classes.
constexpr size_t kMaxFolders = 32;

std::vector<Path> FoldersIn(const Path& folder) {
  std::vector<Path> folders;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code ignored; entry->is_directory(ignored) && !IsHidden(entry->path()))
      folders.push_back(entry->path());
    if (folders.size() > kMaxFolders) return {};
  }
  std::ranges::sort(folders);
  return folders;
}

std::optional<Role> RoleOf(const Path& folder) {
  const std::optional<SplitName> split = SplitWithin(folder.filename().native());
  return split ? std::optional(split->role) : std::nullopt;
}

}  // namespace

ImageFinder::ImageFinder(const Path& table) {
  const Path beside = table.parent_path();
  usual_ = {beside, beside / "images", beside / table.stem()};
  others_ = FoldersIn(beside);
  for (const Path& folder : std::vector(others_)) {
    const bool holds_splits = IsOneOf(folder.filename().native(), {"images", "imgs", "data"});
    for (const Path& inner :
         holds_splits ? FoldersIn(folder) : std::vector{folder / folder.filename()}) {
      if (IsFolder(inner)) others_.push_back(inner);
    }
  }
}

std::vector<std::string> ImageFinder::In(const Path& root, const std::string& name) {
  const Path path = root / name;
  if (IsAnyImageName(name)) return Exists(path) ? std::vector{name} : std::vector<std::string>();
  if (!extensions_.contains(path.parent_path()) && !IsFolder(path.parent_path())) return {};
  const auto [index, is_new] = extensions_.try_emplace(path.parent_path());
  for (const Path& file : is_new ? Entries(path.parent_path()) : std::vector<Path>()) {
    if (IsAnyImageName(file.native())) index->second.emplace(file.stem(), file.extension());
  }
  std::vector<std::string> names;
  for (auto [it, end] = index->second.equal_range(path.filename()); it != end; ++it)
    names.push_back(name + it->second);
  return names;
}

bool ImageFinder::Names(const std::string& name) {
  const auto has = [&](const Path& root) { return !In(root, name).empty(); };
  return IsAnyImageName(name) ||
         (!name.empty() && (std::ranges::any_of(usual_, has) || std::ranges::any_of(others_, has)));
}

absl::StatusOr<ImageFinder::Found> ImageFinder::Find(const std::string& name,
                                                     const std::string& label, Role role) {
  std::vector<Found> found;
  const auto look_in = [&](const Path& root, const std::string& within) {
    for (std::string& whole : In(root, within)) found.push_back({root, std::move(whole)});
  };
  const auto look_for = [&](const std::string& within) {
    for (const Path& root : usual_) {
      if (found.empty()) look_in(root, within);
    }
    for (const bool same_split : {true, false}) {
      if (!found.empty()) return;
      for (const Path& root : others_) {
        if ((RoleOf(root) == role) == same_split) look_in(root, within);
      }
    }
  };
  look_for(name);
  if (found.size() != 1 && StaysInside(label)) {
    std::vector<Found> unclear = std::exchange(found, {});
    look_for(label + "/" + name);
    if (found.size() != 1) found = std::move(unclear);
  }
  if (found.size() == 1) return found[0];
  if (found.size() > 1) {
    return BadInput(Quoted(name), " could be ", (found[0].root / found[0].name).string(), " or ",
                    (found[1].root / found[1].name).string());
  }
  if (!IsAnyImageName(name))
    return BadInput(Quoted(name), " is not the name of a ", kImageFormats, " file");
  return BadInput((usual_[0] / name).string(), ": does not exist",
                  std::ranges::all_of(name, absl::ascii_isascii)
                      ? ""
                      : "; if it seems to be there, its accents may be encoded in another way "
                        "(NFC or NFD, as macOS writes them)");
}

}  // namespace lockstep::data

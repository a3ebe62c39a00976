#include "data/file_tree.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

constexpr size_t kMaxDepth = 32;

// `above` has the folders on the way here, so that a link back to one of them is not followed.
void Fill(Folder& folder, std::vector<Path>& above, FolderVisits& visits) {
  const Path real = RealPath(folder.path);
  if (std::ranges::count(above, real) > 0) return;
  folder.status = visits.Add(real);
  folder.has_data = !folder.status.ok();
  if (!folder.status.ok()) return;
  std::error_code error;
  std::vector<std::string> inner;
  for (std::filesystem::directory_iterator entry(folder.path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (IsHidden(entry->path())) continue;
    std::string name = entry->path().filename();
    if (std::error_code ignored; entry->is_directory(ignored)) {
      inner.push_back(std::move(name));
      continue;
    }
    folder.has_data = folder.has_data || IsAnyImageName(name) || IsTarName(name);
    folder.files.push_back({std::move(name)});
  }
  if (error) folder.status = BadInput(folder.path.string(), ": ", error.message());
  if (above.size() > kMaxDepth)
    folder.status = BadInput(folder.path.string(), ": is over ", kMaxDepth, " folders deep");
  // It may well have some.
  folder.has_data |= !folder.status.ok();
  if (!folder.status.ok()) return;
  folder.files.shrink_to_fit();
  std::ranges::sort(folder.files, {}, &Folder::File::name);
  std::ranges::sort(inner);
  above.push_back(real);
  for (const std::string& name : inner) {
    Fill(folder.folders.emplace_back(folder.path / name), above, visits);
    folder.has_data |= folder.folders.back().has_data;
  }
  above.pop_back();
}

struct Unused {
  int64_t count = 0;
  Path first;
};

// By the noun and the reason.
using UnusedFiles = std::map<std::pair<std::string, std::string>, Unused>;

void CountUnused(const Folder& folder, const char* why, UnusedFiles& unused) {
  if (folder.why_unused != nullptr) why = folder.why_unused;
  const auto count = [&](const char* noun, const char* reason, const Path& path) {
    if (Unused& kind = unused[{noun, reason}]; kind.count++ == 0) kind.first = path;
  };
  if (!folder.status.ok()) count("folder", "they cannot be read", folder.path);
  for (const Folder::File& file : folder.files) {
    if (file.used) continue;
    const bool is_image = IsAnyImageName(file.name);
    count(is_image ? "image" : "other file", is_image ? why : "", folder.path / file.name);
  }
  for (const Folder& inner : folder.folders) CountUnused(inner, why, unused);
}

}  // namespace

absl::Status FolderVisits::Add(const Path& real_path) {
  constexpr int kMaxVisits = 100;
  if (++counts_[real_path.native()] <= kMaxVisits) return absl::OkStatus();
  return BadInput(real_path.string(), ": is reached through links in over ", kMaxVisits, " ways");
}

Folder Folder::Scan(const Path& path) {
  Folder folder = {path};
  std::vector<Path> above;
  FolderVisits visits;
  Fill(folder, above, visits);
  return folder;
}

absl::Status Folder::Walk(const std::string& prefix, const Visit& visit) {
  RETURN_IF_ERROR(status);
  auto file = files.begin();
  for (Folder& inner : folders) {
    for (; file != files.end() && file->name < inner.name(); ++file)
      RETURN_IF_ERROR(visit(*this, *file, prefix + file->name));
    RETURN_IF_ERROR(inner.Walk(prefix + inner.name() + "/", visit));
  }
  for (; file != files.end(); ++file) RETURN_IF_ERROR(visit(*this, *file, prefix + file->name));
  return absl::OkStatus();
}

void Folder::MarkUsed(const Path& file) {
  Folder* folder = this;
  const Path within = file.lexically_normal().lexically_relative(path.lexically_normal());
  for (const Path& part : within.parent_path()) {
    const auto inner = std::ranges::lower_bound(folder->folders, part.native(), {}, &Folder::name);
    if (inner == folder->folders.end() || inner->name() != part) return;
    folder = &*inner;
  }
  const std::string name = within.filename();
  const auto found = std::ranges::lower_bound(folder->files, name, {}, &File::name);
  if (found != folder->files.end() && found->name == name) found->used = true;
}

std::vector<std::string> Folder::DescribeUnused() const {
  UnusedFiles unused;
  CountUnused(*this, "they have no label, or are of no split that is used", unused);
  std::vector<std::string> lines;
  for (const auto& [kind, found] : unused) {
    const auto& [noun, why] = kind;
    lines.push_back(absl::StrCat("left out ", Count(found.count, noun), ", such as ",
                                 found.first.lexically_relative(path).string(),
                                 why.empty() ? "" : ", since ", why));
  }
  return lines;
}

}  // namespace lockstep::data

#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace lockstep::data {

// Labelled picture files, found but not yet read.
struct Listing {
  struct Entry {
    // Under the root, or in its archive.
    std::string name;
    // A number in `labels` at first, and a class once those are settled.
    int32_t label;
    // Into `archives`, or -1.
    int32_t archive;
    int64_t offset;
    int64_t bytes;
    // Of the file, or of its archive.
    FileStamp stamp;
  };

  // Fails if it is not there.
  absl::Status AddFile(std::string name, const std::string& label);
  int32_t NumberOf(const std::string& label);

  Path root;
  // For messages about the labels.
  Path source;
  std::vector<Entry> entries;
  std::map<std::string, int32_t> labels;
  // Whole numbers among the labels are classes themselves, not names to be sorted.
  bool may_be_numbered = true;
  std::vector<Path> archives;
  // Every folder that the files really are in, once links are followed.
  std::set<Path> real_folders;
  // Files that are neither pictures nor hidden.
  int64_t passed_over = 0;

  Path last_folder;
};

struct Listings {
  Listing train;
  std::optional<Listing> eval;
};

// Such as `.DS_Store`, `._a.jpg` and `__MACOSX`.
bool IsHidden(const Path& path);

// Whether a folder, a file or a cell of this name holds training data, or evaluation data. Where
// several do, the lowest rank is the one to use.
bool NamesTraining(std::string_view name);
std::optional<int> RankAsEvaluation(std::string_view name);

// In any letter case.
bool HasExtension(const Path& path, std::initializer_list<std::string_view> extensions);

// By its name.
bool IsTable(const Path& path);

// A folder for each class, with pictures at any depth.
absl::StatusOr<Listing> ListClassFolders(const Path& folder);

// All pictures at or under these paths, in one class.
absl::StatusOr<Listing> ListUnlabelled(const std::vector<Path>& paths);

}  // namespace lockstep::data

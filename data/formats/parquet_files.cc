#include "data/formats/parquet_files.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include "base/text.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

// As far down as `data/CONFIG/train/`.
constexpr int kParquetDepth = 3;

// Hugging Face's cache keeps its files without extensions.
bool IsParquetFile(const Path& file) {
  if (HasExtension(file.native(), {".parquet"})) return true;
  const absl::StatusOr<Descriptor> opened = OpenForReading(file);
  return !file.has_extension() && opened.ok() && opened->ReadAt(0, 4).value_or("") == "PAR1";
}

bool IsOtherData(const std::string& name) {
  return IsAnyImageName(name) || IsArchiveName(name) || IsTableName(name) ||
         HasExtension(name, {".npy", ".bin"}) || absl::StrContains(name, "ubyte");
}

// What a file's name says.
struct ParquetName {
  explicit ParquetName(const Path& name) : config(name.parent_path()), label(name.stem()) {
    if (const size_t of = label.find("-of-");
        of != std::string::npos && absl::SimpleAtoi(label.substr(of + 4, 5), &shards)) {
      label.resize(of);
    }
    label.erase(label.find_last_not_of("0123456789-_") + 1);
    if (!SplitNamed(label) && SplitWithin(config.filename().native())) {
      label = config.filename();
      config = config.parent_path();
    }
  }

  // The folder of all of its splits.
  Path config;
  // Its split, as it is spelt: "train", "test_hard", or anything else.
  std::string label;
  // How many files the split has, or 0 if the name does not say.
  int64_t shards = 0;
};

// The files of each label.
using ParquetGroups = std::map<std::string, std::vector<std::string>>;

// Takes those of the role. `train` wins over `train_extra`, and `val` over `dev`.
absl::StatusOr<std::vector<std::string>> TakeSplit(Role role, ParquetGroups& groups) {
  std::map<std::pair<bool, SplitName>, std::vector<std::string>> labels;
  for (const auto& [label, names] : groups) {
    const std::optional<SplitName> split = SplitWithin(label);
    if (split && split->role == role) labels[{!SplitNamed(label), *split}].push_back(label);
  }
  if (labels.empty()) return std::vector<std::string>();
  const std::vector<std::string>& best = labels.begin()->second;
  if (best.size() == 1) return std::move(groups.extract(best[0]).mapped());
  return BadInput("has the splits ", Printable(FirstFew(best)),
                  "; give the files of the one that you mean as ",
                  role == Role::kTrain ? "data.path" : "data.eval_path");
}

}  // namespace

void ParquetFiles::Search(const Path& within, int depth) {
  std::vector<Path> files;
  std::vector<Path> folders;
  const auto note_other = [&](const std::string& name) {
    if (other_data_.empty() || name < other_data_) other_data_ = name;
  };
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path_ / within, error), end;
       !error && entry != end; entry.increment(error)) {
    const Path name = within / entry->path().filename();
    if (IsHidden(name)) continue;
    // A class's folder is not listed to its end.
    if (depth > 0 && IsAnyImageName(name.native())) return note_other(within);
    if (std::error_code ignored; entry->is_directory(ignored)) {
      folders.push_back(name);
    } else {
      files.push_back(name);
    }
  }
  for (const Path& name : files) {
    if (HasExtension(name.native(), {".parquet"})) names_.push_back(name);
    if (IsOtherData(name.filename())) note_other(name);
  }
  for (const Path& name : folders) {
    if (depth < kParquetDepth) {
      Search(name, depth + 1);
    } else {
      note_other(name);
    }
  }
}

ParquetFiles ParquetFiles::Find(const Path& path) {
  ParquetFiles found;
  found.path_ = path;
  if (!IsFolder(path)) {
    if (Exists(path) && IsParquetFile(path)) found.names_ = {""};
    return found;
  }
  found.Search("", 0);
  std::ranges::sort(found.names_);
  // Beside other data, a Parquet file is more likely something that was computed from it.
  const auto is_shard = [](const std::string& name) { return ParquetName(name).shards > 0; };
  if (found.has_other_data() && std::ranges::none_of(found.names_, is_shard)) found.names_.clear();
  return found;
}

absl::StatusOr<ParquetFiles::Splits> ParquetFiles::Split(bool wants_eval) const {
  std::set<std::string> configs;
  ParquetGroups groups;
  for (const std::string& name : names_) {
    const ParquetName parts(name);
    configs.insert(parts.config.empty() ? "." : parts.config.string());
    groups[parts.label].push_back(name);
  }
  if (configs.size() > 1) {
    return BadInput(path_.string(), ": has Parquet files in ",
                    Printable(FirstFew({configs.begin(), configs.end()})),
                    "; give the folder that you mean");
  }
  Splits splits;
  ASSIGN_OR_RETURN(splits.train, At(path_.string(), TakeSplit(Role::kTrain, groups)));
  if (splits.train.empty()) {
    std::erase_if(groups, [&](const auto& group) {
      if (SplitWithin(group.first)) return false;
      std::ranges::copy(group.second, std::back_inserter(splits.train));
      return true;
    });
    std::ranges::sort(splits.train);
  }
  for (const Role role : {Role::kValidation, Role::kTest}) {
    if (!splits.eval.empty() || (!wants_eval && !splits.train.empty())) break;
    ASSIGN_OR_RETURN(splits.eval, At(path_.string(), TakeSplit(role, groups)));
  }
  if (splits.train.empty()) std::swap(splits.train, splits.eval);

  for (const std::vector<std::string>* names : {&splits.train, &splits.eval}) {
    const int64_t shards = names->empty() ? 0 : ParquetName(names->front()).shards;
    if (shards <= std::ssize(*names)) continue;
    splits.notes.push_back(absl::StrCat("warning: the split of ", names->front(), " has only ",
                                        names->size(), " of its ", Count(shards, "file"), " here"));
  }
  if (!groups.empty()) {
    const int64_t count = std::ssize(names_) - std::ssize(splits.train) - std::ssize(splits.eval);
    splits.notes.push_back(absl::StrCat("left out ", Count(count, "Parquet file"), ", such as ",
                                        groups.begin()->second[0],
                                        ", since they are of no split that is used"));
  }
  if (has_other_data())
    splits.notes.push_back("left out all that is not Parquet, such as " + other_data_);
  return splits;
}

}  // namespace lockstep::data

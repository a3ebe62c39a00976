#include "data/image/layout.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/text.h"
#include "data/file_tree.h"
#include "data/formats/shards.h"
#include "data/image/class_folders.h"
#include "data/names.h"
#include "data/table/label_table.h"

namespace lockstep::data {
namespace {

using Outcome = absl::StatusOr<Listings>;

struct TableFile {
  Path path;
  Outcome listings;
};

// What a folder has for one split.
struct Part {
  std::vector<TableFile> tables;
  std::vector<Folder*> folders;
  std::vector<Path> shards;
};

bool IsAbsent(const Outcome& outcome) { return absl::IsNotFound(outcome.status()); }

// As Hugging Face, fastai and Roboflow name the table of a whole folder.
bool NamesLabels(const std::string& stem) {
  return IsOneOf(stem, {"metadata", "labels", "classes", "annotations"});
}

bool NamesUnlabelled(const Folder& folder) {
  return IsOneOf(folder.name(), {"unlabeled", "unlabelled", "unsup", "pred", "predict", "segpred",
                                 "prediction", "predictions", "singleprediction"});
}

// `seg_train` is a split only beside the likes of `seg_test`, since `freight_train` is a class.
std::optional<SplitName> SplitOf(const Folder& folder, const Folder& parent) {
  const auto any_sibling = [&](const auto& test) {
    return std::ranges::any_of(parent.folders, [&](const Folder& other) {
      return &other != &folder && test(other.name());
    });
  };
  const auto negates = [](const std::string& name) {
    return IsOneOf(name, {"invalid", "notvalid", "nonvalid"});
  };
  if (IsOneOf(folder.name(), {"valid"}) && any_sibling(negates)) return std::nullopt;
  if (const std::optional<SplitName> whole = SplitNamed(folder.name())) return whole;
  std::string rest;
  const std::optional<SplitName> split = SplitWithin(folder.name(), &rest);
  const auto is_twin = [&](const std::string& name) {
    std::string other_rest;
    const std::optional<SplitName> other = SplitWithin(name, &other_rest);
    return split && other && other->role != split->role && other_rest == rest;
  };
  return split && any_sibling(is_twin) ? split : std::nullopt;
}

// Whether a table gives several labels to the images of one of the folder's folders.
bool Contradicts(const Listing& table, const Path& folder) {
  std::map<Path, int32_t> labels;
  return std::ranges::any_of(table.entries, [&](const Listing::Entry& entry) {
    const Path inside =
        (table.root / entry.name).lexically_normal().lexically_relative(folder.lexically_normal());
    const Path top = inside.has_parent_path() ? *inside.begin() : Path();
    return labels.try_emplace(top, entry.label).first->second != entry.label;
  });
}

class LayoutDetector {
 public:
  // In a folder that `is_split` itself, no folder is another.
  LayoutDetector(Folder& folder, bool is_split, const Progress& progress,
                 const LabelColumns& columns)
      : folder_(folder), is_split_(is_split), progress_(progress), columns_(columns) {}

  Outcome Make() {
    RETURN_IF_ERROR(Sort());
    Part train = std::move(splits_[SplitName()]);
    splits_.erase(SplitName());
    Outcome found = Read(train);
    if (found.ok()) {
      RETURN_IF_ERROR(CheckIsNoClass(*found, train));
    } else if (IsAbsent(found)) {
      found = ReadRest(train.folders);
    }
    // A model can be evaluated on a folder that has no training set.
    for (auto split = splits_.begin();
         IsAbsent(found) && train.folders.empty() && split != splits_.end(); ++split) {
      if (Outcome only = Read(split->second); !IsAbsent(only)) return only;
    }
    RETURN_IF_ERROR(found.ok() && !found->eval ? AddEvaluation(*found) : absl::OkStatus());
    return found;
  }

 private:
  absl::Status Sort() {
    RETURN_IF_ERROR(folder_.status);
    const auto part = [&](std::optional<SplitName> split) -> Part& {
      return split ? splits_[*split] : rest_;
    };
    for (const Folder::File& file : folder_.files) {
      if (IsImageName(file.name)) continue;
      const Path path = folder_.path / file.name;
      const std::string stem = path.stem();
      if (IsShard(path)) part(SplitWithin(stem)).shards.push_back(path);
      if (NamesLabels(stem) && HasExtension(file.name, {".parquet", ".xlsx"}))
        return BadInput(path.string(), ": seems to have the labels; save it as CSV or JSON Lines");
      if (!IsTableName(file.name) || LooseName(stem).ends_with("submission")) continue;
      if (Outcome listings = ListTable(path, columns_); !IsAbsent(listings))
        part(NamesLabels(stem) ? SplitName() : SplitWithin(stem))
            .tables.push_back({path, std::move(listings)});
    }
    for (Folder& inner : folder_.folders) {
      if (NamesUnlabelled(inner)) continue;
      part(is_split_ || !inner.has_data ? std::nullopt : SplitOf(inner, folder_))
          .folders.push_back(&inner);
    }
    return absl::OkStatus();
  }

  absl::Status Either(const Path& one, const Path& other) const {
    return BadInput(folder_.path.string(), ": holds both ", one.filename().string(), " and ",
                    other.filename().string(), "; give the one that you mean as data.path");
  }

  Outcome Read(Part& part) const {
    if (part.tables.size() > 1) return Either(part.tables[0].path, part.tables[1].path);
    if (!part.tables.empty()) return std::move(part.tables[0].listings);
    if (part.folders.size() > 1) return Either(part.folders[0]->path, part.folders[1]->path);
    Outcome found = Nothing();
    if (!part.folders.empty())
      found = LayoutDetector(*part.folders[0], /*is_split=*/true, progress_, columns_).Make();
    return IsAbsent(found) && !part.shards.empty() ? ListShards(part.shards, progress_)
                                                   : std::move(found);
  }

  // `train/` may be a class among others, with its images in folders of their own.
  absl::Status CheckIsNoClass(const Listings& found, const Part& train) const {
    const auto other = std::ranges::find_if(rest_.folders, &Folder::has_data);
    if (!train.tables.empty() || train.folders.empty() || !splits_.empty() || found.eval ||
        other == rest_.folders.end() || found.train.may_be_numbered) {
      return absl::OkStatus();
    }
    return BadInput(
        folder_.path.string(), ": holds ", train.folders[0]->name(), "/ beside ", (*other)->name(),
        "/, and could be the training set or a class; give it as data.path, or rename it");
  }

  // `unlabelled` are named for training, but have only loose images.
  Outcome ReadFolders(const std::vector<Folder*>& unlabelled) {
    std::vector<Folder*> classes = rest_.folders;
    const auto has_data = std::ranges::count_if(classes, &Folder::has_data);
    const bool has_other_split =
        std::ranges::any_of(splits_, [](auto& split) { return !split.second.folders.empty(); });
    if (!unlabelled.empty() && (has_other_split || has_data == 0)) {
      return absl::NotFoundError(
          absl::StrCat(unlabelled[0]->path.string(),
                       ": holds images, but no class folders and no table of their labels"));
    }
    if (has_data == 1 && unlabelled.empty() && splits_.empty() && rest_.tables.empty()) {
      Folder& only = **std::ranges::find_if(classes, &Folder::has_data);
      const bool wraps = !is_split_ || only.name() == folder_.name() || IsGenericName(only.name());
      Outcome inner =
          wraps ? LayoutDetector(only, is_split_, progress_, columns_).Make() : Nothing();
      if (!IsAbsent(inner) || (wraps && (is_split_ || IsGenericName(only.name())))) return inner;
    }
    classes.insert(classes.end(), unlabelled.begin(), unlabelled.end());
    std::ranges::sort(classes, {}, &Folder::name);
    Outcome found = ListClassFolders(folder_, classes);
    return IsAbsent(found) ? Nothing() : std::move(found);
  }

  Outcome ReadRest(const std::vector<Folder*>& unlabelled) {
    Outcome folders = ReadFolders(unlabelled);
    if (!folders.ok() || (folders->train.labels.size() < 2 && folders->train.shards.empty())) {
      const bool has_others =
          !rest_.tables.empty() || (!rest_.shards.empty() && (folders.ok() || IsAbsent(folders)));
      Part others = {std::move(rest_.tables), {}, rest_.shards};
      return has_others ? Read(others) : std::move(folders);
    }
    for (TableFile& table : rest_.tables) {
      if (!table.listings.ok()) continue;
      if (table.listings->eval) return std::move(table.listings);
      if (!Contradicts(table.listings->train, folder_.path)) continue;
      return BadInput(table.path.string(),
                      ": labels the images otherwise than the folders that they are in; ",
                      "give it as data.path, or move it away");
    }
    return folders;
  }

  absl::Status AddEvaluation(Listings& found) {
    for (auto& [split, part] : splits_) {
      // A competition's test set has no labels, and its table other columns.
      const bool is_test = split.role == Role::kTest;
      std::erase_if(part.tables, [&](const TableFile& table) {
        return is_test && table.listings.ok() && !IsFolder(found.train.source) &&
               !table.listings->train.label_heading.empty() &&
               !IsOneOf(table.listings->train.label_heading,
                        {LooseName(found.train.label_heading), "label", "class"});
      });
      Outcome eval = Read(part);
      if (IsAbsent(eval) && is_test) continue;
      if (IsAbsent(eval))
        return BadInput(eval.status().message(),
                        "; if it is a class and not the validation set, rename it");
      RETURN_IF_ERROR(eval.status());
      found.eval = std::move(eval->eval).value_or(std::move(eval->train));
      std::ranges::move(eval->notes, std::back_inserter(found.notes));
      break;
    }
    return absl::OkStatus();
  }

  absl::Status Nothing() const {
    return absl::NotFoundError(absl::StrCat(
        folder_.path.string(), ": holds no folders of images by class, no table of their labels, ",
        "no tar shards, and no CIFAR, IDX or NumPy files"));
  }

  Folder& folder_;
  const bool is_split_;
  const Progress& progress_;
  const LabelColumns& columns_;
  std::map<SplitName, Part> splits_;
  Part rest_;
};

void MarkUsed(const Listing& listing, Folder& folder) {
  folder.MarkUsed(listing.source);
  for (const Listing::Shard& shard : listing.shards) folder.MarkUsed(shard.path);
  if (!listing.shards.empty()) return;
  for (const Listing::Entry& entry : listing.entries) folder.MarkUsed(listing.root / entry.name);
}

}  // namespace

absl::StatusOr<Listings> ListImages(const Path& path, const Progress& progress,
                                    const LabelColumns& columns) {
  if (!IsFolder(path)) {
    if (IsAnyImageName(path.native()))
      return BadInput(path.string(), ": is one image, not a data set");
    return IsTarName(path.native()) ? ListShards({path}, progress) : ListTable(path, columns);
  }
  Folder folder = Folder::Scan(path);
  ASSIGN_OR_RETURN(Listings listings,
                   LayoutDetector(folder, /*is_split=*/false, progress, columns).Make());
  MarkUsed(listings.train, folder);
  if (listings.eval) MarkUsed(*listings.eval, folder);
  std::ranges::move(folder.DescribeUnused(), std::back_inserter(listings.notes));
  return listings;
}

}  // namespace lockstep::data

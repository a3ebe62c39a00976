#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace lockstep::data {

// What a table of images is to say of each.
struct LabelColumns {
  enum class Kind : uint8_t { kOneClass, kClasses, kNumbers };

  // Unless it is kOneClass, a label is the cells of its columns, as Targets takes them.
  Kind kind = Kind::kOneClass;
  // By heading, or by number from 0. Without any, they are found.
  std::vector<std::string> wanted;
};

// Labelled image files, found but not yet read.
struct Listing {
  struct Entry {
    // Under the root, or in its shard.
    std::string name;
    // A number in `labels` at first, and a class once those are settled.
    int32_t label;
    // Into `shards`, or -1.
    int32_t shard;
    int64_t offset;
    int64_t bytes;
    // Of the file that holds its bytes.
    FileStamp stamp;
  };

  struct Shard {
    Path path;
    // The same, unless that is compressed, or is Parquet.
    Path plain;
  };

  // Fails if it is not there.
  absl::Status AddFile(std::string name, const std::string& label);
  int32_t NumberOf(const std::string& label);

  Path root;
  // Where the labels come from.
  Path source;
  std::vector<Entry> entries;
  std::map<std::string, int32_t> labels;
  // In their order, if the data names them.
  std::vector<std::string> classes;
  // Whole numbers among the labels are classes themselves, not names to be sorted.
  bool may_be_numbered = true;
  // Of a table's column of labels.
  std::string label_heading;
  // Of all the columns whose cells are in a label.
  std::vector<std::string> target_headings;
  std::vector<Shard> shards;
  // Every folder that the files really are in, once links are followed.
  std::set<Path> real_folders;

  Path last_folder;
};

struct Listings {
  Listing train;
  std::optional<Listing> eval;
  // What was left out, and why.
  std::vector<std::string> notes;
};

// If every image lies in a folder that is named as a split, and some are for training and some
// not, those are its splits. Otherwise all are for training.
Listings SplitByFolders(Listing all);

}  // namespace lockstep::data

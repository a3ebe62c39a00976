#pragma once

#include <string>
#include <vector>

#include "base/file.h"

// Finds the Parquet files of a data set, and their splits, by the names that Hugging Face gives
// them: `data/train-00000-of-00002.parquet`, or `default/train/0000.parquet`.
namespace lockstep::data {

class ParquetFiles {
 public:
  // It has none unless `path` is a Parquet file, or a folder whose data they seem to be.
  static ParquetFiles Find(const Path& path);

  bool empty() const { return names_.empty(); }
  // Whether the folder also has images, arrays or tables, which may be the data after all.
  bool has_other_data() const { return !other_data_.empty(); }

  // Names under the path, in order. "" stands for the path itself.
  struct Splits {
    std::vector<std::string> train;
    std::vector<std::string> eval;
    // What was left out, or is missing.
    std::vector<std::string> notes;
  };

  // Without a training split, the files that there are take its place.
  absl::StatusOr<Splits> Split(bool wants_eval) const;

 private:
  void Search(const Path& within, int depth);

  Path path_;
  std::vector<std::string> names_;
  // The first name of it.
  std::string other_data_;
};

// The file that one of those names stands for.
inline Path ParquetPath(const Path& path, const std::string& name) {
  return name.empty() ? path : path / name;
}

}  // namespace lockstep::data

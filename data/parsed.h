#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/splits.h"
#include "lockstep/v1/checkpoint.pb.h"

namespace lockstep::data {

// A kind of data that is parsed at submission. The job then reads, and uploads, only the folder
// that a key of its `data` names, and its paths merely name its samples.
struct ParsedKind {
  // Null if the job reads its paths.
  static const ParsedKind* Of(const v1::DataSpec& spec);

  Path FolderOf(const v1::DataSpec& spec) const;
  void SetFolder(const Path& folder, v1::DataSpec& spec) const;

  // "tokens", "table" or "pictures". It also names the folder in an upload.
  const char* key;
  Path (*in_cache)(const std::string& name);
  // The arguments are as in OpenOptions.
  absl::StatusOr<Splits> (*open)(const v1::JobSpec& job,
                                 const std::optional<std::vector<std::string>>& class_names,
                                 const v1::Inputs* trained);
};

}  // namespace lockstep::data

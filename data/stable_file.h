#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "data/file_hasher.h"

namespace lockstep::data {

// A file that is read while a job runs. It stays open, so a file that takes its name changes
// nothing. Thread-safe, once it is hashed.
class StableFile {
 public:
  absl::Status Open(const Path& path);

  const Path& path() const { return path_; }
  int64_t bytes() const { return bytes_; }

  absl::StatusOr<Digest> Hash(FileHasher& files);
  // Fails if the contents have changed.
  absl::StatusOr<std::string> Read(int64_t offset, int64_t size) const;

 private:
  bool IsUnchanged() const;

  Path path_;
  Descriptor file_;
  int64_t bytes_ = 0;
  std::optional<Digest> digest_;

  mutable std::mutex mutex_;
  // The latest under which the contents were the same.
  mutable FileStamp stamp_;
};

}  // namespace lockstep::data

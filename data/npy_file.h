#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/math.h"
#include "data/file_hasher.h"
#include "ops/tensor.h"

namespace lockstep::data {

// An .npy file, of which rows can be read as floats. It stays open, so a file that takes its name
// changes nothing. Thread-safe, once it is hashed.
class NpyFile {
 public:
  static absl::StatusOr<std::shared_ptr<NpyFile>> Open(const Path& path);

  const Path& path() const { return path_; }
  const ops::Shape& shape() const { return shape_; }
  int64_t row_size() const { return ops::Elements(shape_) / shape_[0]; }
  bool holds_bytes() const { return type_ == "u1"; }

  absl::StatusOr<Digest> Hash(FileHasher& files);
  // Fails if the contents have changed.
  absl::Status Read(Range rows, float* to) const;

 private:
  absl::Status ReadHeader();
  bool IsUnchanged() const;

  Path path_;
  Descriptor file_;
  std::optional<Digest> digest_;
  int64_t start_ = 0;
  ops::Shape shape_;
  std::string type_;
  int64_t width_ = 0;
  void (*widen_)(std::string_view, float*) = nullptr;

  mutable std::mutex mutex_;
  // The latest under which the contents were the same.
  mutable FileStamp stamp_;
};

}  // namespace lockstep::data

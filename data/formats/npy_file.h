#pragma once

#include <memory>
#include <string>

#include "base/math.h"
#include "data/stable_file.h"
#include "ops/core/tensor.h"

namespace lockstep::data {

// An .npy file, of which rows can be read as floats. Thread-safe, once it is hashed.
class NpyFile {
 public:
  static absl::StatusOr<std::shared_ptr<NpyFile>> Open(const Path& path);

  const Path& path() const { return file_.path(); }
  const ops::Shape& shape() const { return shape_; }
  int64_t row_size() const { return ops::Elements(shape_) / shape_[0]; }
  bool holds_bytes() const { return type_ == "u1"; }

  absl::StatusOr<Digest> Hash(FileHasher& files) { return file_.Hash(files); }
  // Fails if the contents have changed.
  absl::Status Read(Range rows, float* to) const;

 private:
  absl::Status ReadHeader();

  StableFile file_;
  int64_t start_ = 0;
  ops::Shape shape_;
  std::string type_;
  int64_t width_ = 0;
  void (*widen_)(std::string_view, float*) = nullptr;
};

}  // namespace lockstep::data

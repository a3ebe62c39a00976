#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "data/progress.h"

// data.path and data.eval_path, where they are s3:// URLs.
namespace lockstep::data {

struct S3Access {
  // A worker's. The URL must then lie under one of those that are URLs, and the copy is added.
  std::vector<Path>* roots = nullptr;
  // Otherwise it is NOT_FOUND, unless this process has read it before.
  bool may_download = true;
  Progress progress = Unwatched;
};

// The copy in the cache. A CSV manifest of images brings all that lies beside it.
absl::StatusOr<Path> FetchS3Data(const std::string& path, const S3Access& access);

// The root that lets a worker do that.
Path S3RootFor(const std::string& path);

}  // namespace lockstep::data

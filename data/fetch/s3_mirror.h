#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "base/s3_url.h"
#include "data/progress.h"

// Copies of objects in the cache. A copy never changes: other objects, by their ETags, get another.
// A process asks the store about each URL once, and holds the copy until it ends. Thread-safe.
namespace lockstep::data {

struct MirrorOptions {
  Progress progress = Unwatched;
  // For a worker, whose job should outlast a store that is away for a while.
  bool waits_for_server = false;
  bool must_be_object = false;
  // Which of a prefix's objects to take, by their names under it. By default, all but the hidden.
  std::function<bool(std::string_view)> wanted;
};

// A file for an object, or else a folder of the objects under the prefix, named as the URL ends.
absl::StatusOr<Path> Mirror(const S3Url& url, const MirrorOptions& options);

// If this process has had all of it mirrored.
std::optional<Path> HeldMirror(const S3Url& url);

// The mirror of an s3:// URL. Any other path stands for itself.
absl::StatusOr<Path> LocalPath(const std::string& path, const MirrorOptions& options);

// With URLs in place of the paths of their copies, which mean nothing to a user.
std::string WithS3Names(std::string_view message);
absl::Status WithS3Names(const absl::Status& status);
// Makes those two know of a copy that is no mirror.
void NameS3Copy(const Path& copy, const S3Url& url);

}  // namespace lockstep::data

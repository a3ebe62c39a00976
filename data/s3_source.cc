#include "data/s3_source.h"

#include <algorithm>

#include "data/fetch/s3_mirror.h"
#include "data/names.h"
#include "data/table/label_table.h"

namespace lockstep::data {
namespace {

absl::StatusOr<Path> MirrorIfAllowed(const S3Url& url, const S3Access& access) {
  const auto holds = [&](const Path& root) {
    const absl::StatusOr<S3Url> prefix = S3Url::Parse(root.native());
    return prefix.ok() && prefix->Holds(url);
  };
  if (access.roots != nullptr && std::ranges::none_of(*access.roots, holds)) {
    return BadInput(url.ToString(), ": is outside the prefixes that this worker may read; submit ",
                    "with --upload-data, or start the worker with --data-root");
  }
  if (!access.may_download && !HeldMirror(url))
    return absl::NotFoundError(url.ToString() + ": has not been downloaded");
  ASSIGN_OR_RETURN(Path copy, Mirror(url, {.progress = access.progress,
                                           .waits_for_server = access.roots != nullptr}));
  // A lone object has a folder to itself, which the readers of shards ask for.
  if (access.roots != nullptr) access.roots->push_back(IsFolder(copy) ? copy : copy.parent_path());
  return copy;
}

}  // namespace

absl::StatusOr<Path> FetchS3Data(const std::string& path, const S3Access& access) {
  ASSIGN_OR_RETURN(const S3Url url, S3Url::Parse(path));
  ASSIGN_OR_RETURN(Path copy, MirrorIfAllowed(url, access));
  if (IsFolder(copy) || !IsTableName(path) || !NamesImages(copy)) return copy;
  ASSIGN_OR_RETURN(const Path folder, MirrorIfAllowed(url.Parent(), access));
  return folder / url.Name();
}

Path S3RootFor(const std::string& path) {
  const absl::StatusOr<S3Url> url = S3Url::Parse(path);
  return url.ok() && IsTableName(path) ? url->Parent().ToString() : path;
}

}  // namespace lockstep::data

#include "data/stable_file.h"

#include <utility>

namespace lockstep::data {

absl::Status StableFile::Open(const Path& path) {
  path_ = path;
  absl::StatusOr<Descriptor> file = OpenForReading(path);
  RETURN_IF_ERROR(AsBadInput(file.status()));
  file_ = *std::move(file);
  stamp_ = file_.Stamp();
  bytes_ = stamp_.bytes;
  return absl::OkStatus();
}

absl::StatusOr<Digest> StableFile::Hash(FileHasher& files) {
  if (!digest_) {
    ASSIGN_OR_RETURN(const auto digests, files.Hash(1, [&](int64_t) {
      return Extent{path_, 0, stamp_.bytes, stamp_};
    }));
    digest_ = digests[0];
  }
  return *digest_;
}

bool StableFile::IsUnchanged() const {
  const FileStamp now = file_.Stamp();
  const std::scoped_lock lock(mutex_);
  if (now == stamp_) return true;
  // A new owner, mode or link changes the stamp too.
  if (now.bytes != stamp_.bytes || !digest_ ||
      DigestOf(file_, 0, now.bytes).value_or(Digest()) != *digest_)
    return false;
  stamp_ = now;
  return true;
}

absl::StatusOr<std::string> StableFile::Read(int64_t offset, int64_t size) const {
  ASSIGN_OR_RETURN(std::string bytes, At(path_.string(), file_.ReadAt(offset, size)));
  if (std::ssize(bytes) == size && IsUnchanged()) return bytes;
  return BadInput(path_.string(), ": has changed since the job began");
}

}  // namespace lockstep::data

#include "rpc/shared_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/sha256.h"

namespace lockstep::rpc {
namespace {

struct Sharing {
  static Sharing& Get() {
    static auto* const sharing = new Sharing();
    return *sharing;
  }

  std::mutex mutex;
  Path folder = Environment(kSharedFolderVariable);
  std::vector<Path> sources;
};

Path SharedFolder() {
  const std::scoped_lock lock(Sharing::Get().mutex);
  return Sharing::Get().folder;
}

Path SharedArtifact(const std::string& sha256) { return SharedFolder() / "artifacts" / sha256; }

bool MayLink(const Path& file) {
  Sharing& sharing = Sharing::Get();
  const std::scoped_lock lock(sharing.mutex);
  const auto holds = [&](const Path& folder) { return IsInside(file, folder); };
  return !sharing.folder.empty() &&
         (holds(sharing.folder) || std::ranges::any_of(sharing.sources, holds));
}

// Names the file that was opened, whatever has become of its other names.
Path PathOfOpen(const Descriptor& file) { return absl::StrCat("/proc/self/fd/", file.get()); }

bool LinkOpenFile(const Descriptor& file, const Path& to) {
  return linkat(AT_FDCWD, PathOfOpen(file).c_str(), AT_FDCWD, to.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool ReadUnlessStopped(const Path& file, const std::function<bool()>& stop, const ByteSink& sink) {
  const auto take = [&](std::string_view chunk) {
    return stop() ? absl::CancelledError("stopped") : sink(chunk);
  };
  return ReadInChunks(file, take).ok();
}

std::optional<std::string> HashOfOpen(const Descriptor& file, const std::function<bool()>& stop) {
  Sha256 hash;
  if (!ReadUnlessStopped(PathOfOpen(file), stop, hash.Sink())) return std::nullopt;
  return hash.Finish();
}

// A file that has another name may be the user's by now, so it is left as it is.
bool MakeLike(const Descriptor& file, const Path& fresh) {
  struct stat own = {};
  struct stat wanted = {};
  if (fstat(file.get(), &own) != 0 || stat(fresh.c_str(), &wanted) != 0) return false;
  if (own.st_dev != wanted.st_dev || own.st_gid != wanted.st_gid) return false;
  return own.st_mode == wanted.st_mode ||
         (own.st_nlink == 1 && fchmod(file.get(), wanted.st_mode & ALLPERMS) == 0);
}

}  // namespace

void UseSharedFolder(const Path& folder) {
  const std::scoped_lock lock(Sharing::Get().mutex);
  Sharing::Get().folder = folder;
}

bool HasSharedFolder() { return !SharedFolder().empty(); }

void AllowLinksFrom(const Path& folder) {
  const std::scoped_lock lock(Sharing::Get().mutex);
  Sharing::Get().sources.push_back(folder);
}

std::optional<std::string> LinkAsArtifact(const Path& file, const std::function<bool()>& stop) {
  if (!MayLink(file)) return std::nullopt;
  const absl::StatusOr<Descriptor> opened = OpenForReading(file);
  if (!opened.ok()) return std::nullopt;
  std::optional<std::string> sha256 = HashOfOpen(*opened, stop);
  if (sha256 && (LinkOpenFile(*opened, SharedArtifact(*sha256)) || errno == EEXIST)) return sha256;
  return std::nullopt;
}

bool LinkToArtifact(const std::string& sha256, const Path& file,
                    const std::function<bool()>& stop) {
  if (!HasSharedFolder() || !Sha256::IsDigest(sha256)) return false;
  const absl::StatusOr<Descriptor> artifact = OpenForReading(SharedArtifact(sha256));
  const absl::StatusOr<PendingFile> fresh = PendingFile::In(RealPath(file).parent_path());
  if (!artifact.ok() || !fresh.ok()) return false;
  const bool lasts = !IsInside(file, SharedFolder());
  if (lasts && !MakeLike(*artifact, fresh->path())) return false;
  const Path link = fresh->path().string() + "-link";
  const bool linked = LinkOpenFile(*artifact, link) && HashOfOpen(*artifact, stop) == sha256 &&
                      (!lasts || fsync(artifact->get()) == 0) && RenameDurably(link, file).ok();
  // A rename onto the same file leaves both names.
  RemoveFile(link);
  return linked;
}

bool ReadSharedArtifact(const std::string& sha256, const std::function<bool()>& stop,
                        const ByteSink& sink) {
  return Sha256::IsDigest(sha256) && ReadUnlessStopped(SharedArtifact(sha256), stop, sink);
}

}  // namespace lockstep::rpc

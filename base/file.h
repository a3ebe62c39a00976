#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"

namespace lockstep {

using Path = std::filesystem::path;

// "`what`: " and the text of errno.
absl::Status ErrnoStatus(std::string_view what);

// Differs once a file has been written to, even by a program that sets its time back. A change of
// its owner, mode or links alters it too.
struct FileStamp {
  bool operator==(const FileStamp&) const = default;

  int64_t bytes = 0;
  int64_t modified_nanoseconds = 0;
  int64_t changed_nanoseconds = 0;
};

FileStamp StampOf(const struct stat& info);

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }

  // Reads at most `limit` bytes. The result is empty at the end of the file.
  absl::StatusOr<std::string> Read(size_t limit) const;
  // Fewer only at the end of the file.
  absl::StatusOr<std::string> ReadAt(int64_t offset, int64_t count) const;
  absl::Status WriteAll(std::string_view bytes) const;
  FileStamp Stamp() const;

 private:
  int fd_ = -1;
};

// Refuses anything but a regular file, since a pipe or a device could block for ever.
absl::StatusOr<Descriptor> OpenForReading(const Path& path);

absl::StatusOr<std::string> ReadFile(const Path& path, int64_t max_bytes);

// Hands on all of a file in chunks, each small enough for a message. Stops at the first error.
absl::Status ReadInChunks(const Path& path, const std::function<absl::Status(std::string)>& take);

// Sorted. A folder that is missing or unreadable has none.
std::vector<Path> Entries(const Path& folder);

// Does nothing if the file is not there.
void RemoveFile(const Path& path);

// The first of `before`1`after`, `before`2`after` and so on that the folder does not have.
Path UnusedPath(const Path& folder, std::string_view before, std::string_view after);

// Within one file system. The new name is on disk when this returns.
absl::Status RenameDurably(const Path& from, const Path& to);

// A file that appears whole and durable under its name, or not at all.
class PendingFile {
 public:
  static absl::StatusOr<PendingFile> In(const Path& folder);
  PendingFile(PendingFile&& other) noexcept
      : file_(std::move(other.file_)), path_(std::exchange(other.path_, {})) {}
  ~PendingFile();

  // Removes what killed processes left half written. None may be writing there now.
  static void SweepFolder(const Path& folder);

  // Where the bytes are until then.
  const Path& path() const { return path_; }

  absl::Status Append(std::string_view bytes) const;
  absl::Status WriteAt(int64_t offset, std::string_view bytes) const;
  // `path` must be on the same file system as the folder.
  absl::Status Commit(const Path& path);
  // The same without waiting for the disk, for a file that need not outlast a loss of power.
  absl::Status CommitUnsynced(const Path& path);

 private:
  PendingFile(Descriptor file, Path path) : file_(std::move(file)), path_(std::move(path)) {}

  Descriptor file_;
  Path path_;
};

// An exclusive lock on a folder or a file, which is created if need be, while the result lives.
// UNAVAILABLE if another holds it for all of `patience_seconds`.
absl::StatusOr<Descriptor> LockFile(const Path& path, double timeout_seconds = 0);

// Takes the next bytes of something large.
using ByteSink = std::function<absl::Status(std::string_view bytes)>;

absl::Status WriteFileAtomically(const Path& path, std::string_view bytes);
// The same for all that `write` gives to its argument.
absl::Status StreamFileAtomically(const Path& path,
                                  const std::function<absl::Status(const ByteSink&)>& write);

// Writes a file that only its owner can read, unless another process has been quicker.
absl::Status CreateSecretOnce(const Path& path, std::string_view bytes);

// They are on disk when this returns.
absl::Status CreateFolders(const Path& path);

// The same, and the last of them is for its owner alone, whatever it was before.
absl::Status CreatePrivateFolder(const Path& path);

// Takes all permissions from the group and others, if the file is there.
void MakePrivate(const Path& path);

// On the file system of a path that exists, for an ordinary user.
int64_t FreeBytes(const Path& path);

bool Exists(const Path& path);
bool IsFolder(const Path& path);

// For a folder, whose Entries would otherwise be none.
absl::Status CheckReadable(const Path& path);

// Absolute, with `.`, `..` and links resolved as far as the path exists.
Path RealPath(const Path& path);

// Whether `path` is `folder` or lies under it, once links are resolved.
bool IsInside(const Path& path, const Path& folder);

// Whether a relative name leads to something under its folder, by its spelling alone.
bool StaysInside(const Path& name);

// A private folder that goes, with its contents, when this does.
class TemporaryFolder {
 public:
  // Under $TMPDIR.
  static absl::StatusOr<TemporaryFolder> Create();
  // Its name is `stem` and a few random characters.
  static absl::StatusOr<TemporaryFolder> Create(const Path& stem);
  TemporaryFolder(TemporaryFolder&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ~TemporaryFolder();

  const Path& path() const { return path_; }

 private:
  explicit TemporaryFolder(Path path) : path_(std::move(path)) {}

  Path path_;
};

// The variable's value, or "" if it is not set.
std::string Environment(const char* name);

// $LOCKSTEP_CACHE_DIR, or `lockstep` in the user's cache folder.
Path CacheFolder();

// `lockstep` in the user's folder for what programs keep.
Path StateFolder();

}  // namespace lockstep

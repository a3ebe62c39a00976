#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/clock.h"

namespace lockstep {
namespace {

constexpr char kPendingPrefix[] = ".partial-";

// A new name outlasts a loss of power only once its folder is synced.
bool SyncNameOf(const Path& path) {
  const Descriptor folder(open(RealPath(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  // A folder that may be written but not read cannot be synced.
  return folder.get() < 0 ? errno == EACCES : fsync(folder.get()) == 0;
}

}  // namespace

absl::Status ErrnoStatus(std::string_view what) { return absl::ErrnoToStatus(errno, what); }

FileStamp StampOf(const struct stat& info) {
  const auto nanoseconds = [](const timespec& time) {
    return time.tv_sec % (int64_t{1} << 33) * 1'000'000'000 + time.tv_nsec;
  };
  return {info.st_size, nanoseconds(info.st_mtim), nanoseconds(info.st_ctim)};
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<std::string> Descriptor::Read(size_t limit) const {
  std::string bytes(limit, '\0');
  const ssize_t count = TEMP_FAILURE_RETRY(read(fd_, bytes.data(), limit));
  if (count < 0) return ErrnoStatus("cannot read");
  bytes.resize(count);
  return bytes;
}

absl::StatusOr<std::string> Descriptor::ReadAt(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  int64_t filled = 0;
  for (ssize_t got = 1; got > 0 && filled < count; filled += got) {
    got = TEMP_FAILURE_RETRY(pread(fd_, &bytes[filled], count - filled, offset + filled));
    if (got < 0) return ErrnoStatus("cannot read");
  }
  bytes.resize(filled);
  return bytes;
}

absl::Status Descriptor::WriteAll(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd_, bytes.data(), bytes.size()));
    if (count < 0) return ErrnoStatus("cannot write");
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

FileStamp Descriptor::Stamp() const {
  struct stat info{};
  return fstat(fd_, &info) == 0 ? StampOf(info) : FileStamp();
}

absl::StatusOr<Descriptor> OpenForReading(const Path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (file.get() < 0 || fstat(file.get(), &info) != 0) return ErrnoStatus(path.string());
  if (S_ISDIR(info.st_mode)) return BadInput(path.string(), ": is a folder, not a file");
  if (!S_ISREG(info.st_mode)) return BadInput(path.string(), ": is not a regular file");
  return file;
}

absl::StatusOr<std::string> ReadFile(const Path& path, int64_t max_bytes) {
  ASSIGN_OR_RETURN(const Descriptor file, OpenForReading(path));
  const auto too_large = [&] {
    return BadInput(path.string(), ": is larger than the limit of ", max_bytes, " bytes");
  };
  const int64_t size = lseek(file.get(), 0, SEEK_END);
  if (size > max_bytes) return too_large();
  lseek(file.get(), 0, SEEK_SET);
  std::string bytes;
  // A pipe has no size.
  bytes.reserve(std::max<int64_t>(size, 0));
  while (true) {
    ASSIGN_OR_RETURN(const std::string chunk, At(path.string(), file.Read(1 << 18)));
    if (chunk.empty()) return bytes;
    bytes += chunk;
    if (std::ssize(bytes) > max_bytes) return too_large();
  }
}

absl::Status ReadInChunks(const Path& path, const std::function<absl::Status(std::string)>& take) {
  ASSIGN_OR_RETURN(const Descriptor file, OpenForReading(path));
  while (true) {
    ASSIGN_OR_RETURN(std::string chunk, At(path.string(), file.Read(512 << 10)));
    if (chunk.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(take(std::move(chunk)));
  }
}

std::vector<Path> Entries(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

void RemoveFile(const Path& path) { unlink(path.c_str()); }

Path UnusedPath(const Path& folder, std::string_view before, std::string_view after) {
  for (int number = 1;; ++number) {
    Path path = folder / absl::StrCat(before, number, after);
    if (!Exists(path)) return path;
  }
}

absl::Status RenameDurably(const Path& from, const Path& to) {
  if (rename(from.c_str(), to.c_str()) == 0 && SyncNameOf(to)) return absl::OkStatus();
  return ErrnoStatus(absl::StrCat("cannot write ", to.string()));
}

void PendingFile::SweepFolder(const Path& folder) {
  for (const Path& path : Entries(folder)) {
    if (path.filename().string().starts_with(kPendingPrefix)) RemoveFile(path);
  }
}

absl::StatusOr<PendingFile> PendingFile::In(const Path& folder) {
  static std::atomic<int> serial = 0;
  while (true) {
    Path path = folder / absl::StrCat(kPendingPrefix, getpid(), "-", serial++);
    Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file.get() >= 0) return PendingFile(std::move(file), std::move(path));
    if (errno != EEXIST) return ErrnoStatus(absl::StrCat("cannot write in ", folder.string()));
  }
}

PendingFile::~PendingFile() {
  if (!path_.empty()) unlink(path_.c_str());
}

absl::Status PendingFile::Append(std::string_view bytes) const {
  return At(path_.parent_path().string(), file_.WriteAll(bytes));
}

absl::Status PendingFile::WriteAt(int64_t offset, std::string_view bytes) const {
  if (lseek(file_.get(), offset, SEEK_SET) < 0) return ErrnoStatus(path_.parent_path().string());
  return Append(bytes);
}

absl::Status PendingFile::CommitUnsynced(const Path& path) {
  if (rename(path_.c_str(), path.c_str()) != 0) return ErrnoStatus("cannot write " + path.string());
  path_.clear();
  return absl::OkStatus();
}

absl::Status PendingFile::Commit(const Path& path) {
  if (fsync(file_.get()) != 0) return ErrnoStatus(absl::StrCat("cannot write ", path.string()));
  RETURN_IF_ERROR(RenameDurably(path_, path));
  path_.clear();
  return absl::OkStatus();
}

absl::StatusOr<Descriptor> LockFile(const Path& path, double timeout_seconds) {
  const bool is_folder = IsFolder(path);
  Descriptor lock(open(path.c_str(), O_CLOEXEC | (is_folder ? O_RDONLY : O_RDWR | O_CREAT), 0666));
  if (lock.get() < 0)
    return ErrnoStatus("cannot write in " + (is_folder ? path : path.parent_path()).string());
  const Instant deadline = Now() + FromSeconds(timeout_seconds);
  while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    // Some network file systems cannot lock a folder, which is no reason to refuse them.
    if (is_folder && errno != EWOULDBLOCK) break;
    if (Now() >= deadline) return absl::UnavailableError(path.string() + ": is locked");
    usleep(2000);
  }
  return lock;
}

absl::Status WriteFileAtomically(const Path& path, std::string_view bytes) {
  return StreamFileAtomically(path, [&](const ByteSink& sink) { return sink(bytes); });
}

absl::Status StreamFileAtomically(const Path& path,
                                  const std::function<absl::Status(const ByteSink&)>& write) {
  // A link stays, and a device such as /dev/null is not renamed over.
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) {
    return BadInput(path.string(), ": is not a regular file");
  }
  const Path real = RealPath(path);
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::In(real.parent_path()));
  RETURN_IF_ERROR(write([&](std::string_view bytes) { return file.Append(bytes); }));
  return file.Commit(real);
}

absl::Status CreateSecretOnce(const Path& path, std::string_view bytes) {
  std::string own = path.string() + ".XXXXXX";
  const Descriptor file(mkostemp(own.data(), O_CLOEXEC));
  if (file.get() < 0) return ErrnoStatus("cannot write " + path.string());
  absl::Status status = At(path.string(), file.WriteAll(bytes));
  // Unlike a rename, a link lets only the first succeed, on NFS too.
  if (status.ok() &&
      (fsync(file.get()) != 0 || (link(own.c_str(), path.c_str()) != 0 && errno != EEXIST)))
    status = ErrnoStatus("cannot write " + path.string());
  RemoveFile(own);
  return status;
}

absl::Status CreateFolders(const Path& path) {
  std::vector<Path> missing;
  for (Path at = RealPath(path); at.has_relative_path() && !Exists(at); at = at.parent_path()) {
    missing.push_back(at);
  }
  const std::string what = absl::StrCat("cannot create ", path.string());
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), what);
  return std::ranges::all_of(missing, SyncNameOf) ? absl::OkStatus() : ErrnoStatus(what);
}

absl::Status CreatePrivateFolder(const Path& path) {
  RETURN_IF_ERROR(CreateFolders(path));
  MakePrivate(path);
  return absl::OkStatus();
}

void MakePrivate(const Path& path) {
  using std::filesystem::perms;
  std::error_code ignored;
  std::filesystem::permissions(path, perms::group_all | perms::others_all,
                               std::filesystem::perm_options::remove, ignored);
}

int64_t FreeBytes(const Path& path) {
  std::error_code ignored;
  // A file system that does not say is taken to have room.
  const std::filesystem::space_info space = std::filesystem::space(path, ignored);
  constexpr uintmax_t kPlenty = uintmax_t{1} << 60;
  return static_cast<int64_t>(space.capacity == 0 ? kPlenty : std::min(space.available, kPlenty));
}

bool Exists(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

absl::Status CheckReadable(const Path& path) {
  return access(path.c_str(), R_OK | X_OK) == 0 ? absl::OkStatus()
                                                : AsBadInput(ErrnoStatus(path.string()));
}

Path RealPath(const Path& path) {
  std::error_code error;
  const Path absolute = std::filesystem::absolute(path, error);
  Path real = std::filesystem::weakly_canonical(absolute, error);
  if (error) real = absolute.lexically_normal();
  return real.has_filename() ? real : real.parent_path();
}

bool IsInside(const Path& path, const Path& folder) {
  const Path outer = RealPath(folder);
  return std::ranges::mismatch(outer, RealPath(path)).in1 == outer.end();
}

bool StaysInside(const Path& name) {
  return name.is_relative() && name.has_filename() &&
         std::ranges::none_of(name, [](const Path& part) { return part == ".." || part == "."; });
}

absl::StatusOr<TemporaryFolder> TemporaryFolder::Create() {
  const Path parent = Environment("TMPDIR");
  return Create((parent.empty() ? "/tmp" : parent) / "lockstep-");
}

absl::StatusOr<TemporaryFolder> TemporaryFolder::Create(const Path& stem) {
  std::string path = RealPath(stem).string() + "XXXXXX";
  if (mkdtemp(path.data()) == nullptr) return ErrnoStatus(absl::StrCat("cannot create ", path));
  return TemporaryFolder(path);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Path StateFolder() {
  const Path state = Environment("XDG_STATE_HOME");
  return (state.empty() ? Path(Environment("HOME")) / ".local" / "state" : state) / "lockstep";
}

Path CacheFolder() {
  if (const Path own = Environment("LOCKSTEP_CACHE_DIR"); !own.empty()) return own;
  if (const Path cache = Environment("XDG_CACHE_HOME"); !cache.empty()) return cache / "lockstep";
  return Path(Environment("HOME")) / ".cache" / "lockstep";
}

}  // namespace lockstep

#include "data/fetch/s3_cache.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <vector>

#include <absl/strings/numbers.h>

#include "base/text.h"

namespace lockstep::data {
namespace {

// Its time is the entry's last use, its text the entry's size, and holders share a lock on it.
constexpr char kUseFile[] = "used";

Path S3CacheFolder() { return CacheFolder() / "s3"; }

// Entries are held and removed only under this lock.
absl::StatusOr<Descriptor> LockS3Cache() {
  RETURN_IF_ERROR(CreatePrivateFolder(S3CacheFolder()));
  return LockFile(S3CacheFolder() / "lock", 600);
}

int64_t ReservedBytes(const Path& entry) {
  int64_t bytes = 0;
  return absl::SimpleAtoi(ReadFile(entry / kUseFile, 64).value_or(""), &bytes) ? bytes : 0;
}

int64_t BytesUnder(const Path& path) {
  std::error_code error;
  const uintmax_t own = std::filesystem::file_size(path, error);
  int64_t bytes = error ? 0 : static_cast<int64_t>(own);
  for (const Path& inner : Entries(path)) bytes += BytesUnder(inner);
  return bytes;
}

void RemoveEntry(const Path& entry) {
  // What is half removed must not pass for whole.
  const Path aside = S3CacheFolder() / "removed";
  std::error_code ignored;
  if (entry != aside) {
    std::filesystem::remove_all(aside, ignored);
    RenameDurably(entry, aside).IgnoreError();
  }
  std::filesystem::remove_all(aside, ignored);
}

absl::Status MakeRoomFor(int64_t bytes) {
  ASSIGN_OR_RETURN(const int64_t limit, S3CacheLimit());
  struct Idle {
    std::filesystem::file_time_type used;
    Path folder;
    int64_t bytes;
  };
  std::vector<Idle> idle;
  int64_t held = 0;
  int64_t total = bytes;
  for (const Path& entry : Entries(S3CacheFolder())) {
    if (!IsFolder(entry) || Exists(entry / kUnsentMark)) continue;
    const int64_t reserved = ReservedBytes(entry);
    std::error_code ignored;
    if (LockFile(entry / kUseFile).ok()) {
      idle.push_back({std::filesystem::last_write_time(entry / kUseFile, ignored), entry,
                      reserved > 0 ? reserved : BytesUnder(entry)});
      total += idle.back().bytes;
    } else {
      held += reserved;
      total += reserved;
    }
  }
  if (bytes > 0 && held + bytes > limit) {
    return BadInput("needs ", FormatBytes(bytes), " of the cache, which has a limit of ",
                    FormatBytes(limit), " and ", FormatBytes(held),
                    " in use; raise LOCKSTEP_S3_CACHE_GIB");
  }
  std::ranges::sort(idle, {}, &Idle::used);
  for (const Idle& entry : idle) {
    if (total <= limit && bytes <= FreeBytes(S3CacheFolder())) break;
    RemoveEntry(entry.folder);
    total -= entry.bytes;
  }
  if (bytes <= FreeBytes(S3CacheFolder())) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "needs ", FormatBytes(bytes), ", but ", S3CacheFolder().string(), " has ",
      FormatBytes(FreeBytes(S3CacheFolder())), " free; set LOCKSTEP_CACHE_DIR to a larger disk"));
}

}  // namespace

absl::StatusOr<int64_t> S3CacheLimit() {
  double gib = 100;
  const std::string given = Environment("LOCKSTEP_S3_CACHE_GIB");
  const bool is_valid = given.empty() || (absl::SimpleAtod(given, &gib) && gib > 0 && gib <= 1e9);
  if (!is_valid) {
    return BadInput("LOCKSTEP_S3_CACHE_GIB: expected a number above 0, but found ", Quoted(given));
  }
  return static_cast<int64_t>(gib * 0x1p30);
}

absl::StatusOr<S3CacheEntry> HoldS3CacheEntry(const std::string& name, int64_t bytes) {
  ASSIGN_OR_RETURN(const Descriptor all, LockS3Cache());
  const Path folder = RealPath(S3CacheFolder() / name);
  const Path file = folder / kUseFile;
  if (!Exists(file)) {
    RETURN_IF_ERROR(MakeRoomFor(bytes));
    RETURN_IF_ERROR(CreateFolders(folder));
    RETURN_IF_ERROR(WriteFileAtomically(file, absl::StrCat(bytes)));
  }
  Descriptor hold(open(file.c_str(), O_RDWR | O_CLOEXEC));
  if (hold.get() < 0 || flock(hold.get(), LOCK_SH | LOCK_NB) != 0)
    return ErrnoStatus(file.string());
  futimens(hold.get(), nullptr);
  return S3CacheEntry{folder, std::move(hold)};
}

void TrimS3Cache() {
  if (const absl::StatusOr<Descriptor> all = LockS3Cache(); all.ok()) MakeRoomFor(0).IgnoreError();
}

}  // namespace lockstep::data

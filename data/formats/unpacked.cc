#include "data/formats/unpacked.h"

#include <unistd.h>

#include <mutex>

#include "base/process.h"
#include "base/sha256.h"
#include "data/formats/archive.h"

namespace lockstep::data {
namespace {

using Unpack = absl::Status (*)(const Path& archive, const Path& to, const Progress& progress);

constexpr double kLockSeconds = 6 * 3600;

// Machines that share a home folder may have different files at one path.
Path Copies() { return CacheFolder() / "unpacked" / HostName(); }

void RemoveOrphans() {
  std::error_code ignored;
  for (const Path& folder : Entries(Copies())) {
    const Path source = folder / "source";
    if (std::filesystem::is_symlink(source, ignored) && !Exists(source))
      std::filesystem::remove_all(folder, ignored);
  }
}

absl::StatusOr<Path> Provide(const Path& archive, Unpack unpack, const std::string& ending,
                             const Progress& progress) {
  absl::StatusOr<Descriptor> file = OpenForReading(archive);
  RETURN_IF_ERROR(AsBadInput(file.status()));
  const FileStamp stamp = file->Stamp();
  const Path folder = Copies() / Sha256().Add(RealPath(archive).native()).Finish().substr(0, 32);
  Path copy = folder / absl::StrCat(stamp.bytes, "-", stamp.modified_nanoseconds, "-",
                                    stamp.changed_nanoseconds, ending);
  if (Exists(copy)) return copy;

  RETURN_IF_ERROR(CreatePrivateFolder(Copies().parent_path()));
  static std::once_flag swept;
  std::call_once(swept, RemoveOrphans);
  RETURN_IF_ERROR(CreateFolders(folder));
  ASSIGN_OR_RETURN(const Descriptor lock, LockFile(folder / "lock", kLockSeconds));
  if (Exists(copy)) return copy;
  std::error_code ignored;
  for (const Path& stale : Entries(folder)) {
    if (stale.filename() != "lock") std::filesystem::remove_all(stale, ignored);
  }
  std::filesystem::create_symlink(RealPath(archive), folder / "source", ignored);

  ASSIGN_OR_RETURN(const TemporaryFolder partial, TemporaryFolder::Create(folder / "partial-"));
  RETURN_IF_ERROR(At(archive.string(), unpack(archive, partial.path() / "copy", progress)));
  if (syncfs(lock.get()) != 0) return ErrnoStatus(folder.string());
  RETURN_IF_ERROR(RenameDurably(partial.path() / "copy", copy));
  return copy;
}

}  // namespace

absl::StatusOr<Path> Extracted(const Path& archive, const Progress& progress) {
  return Provide(archive, Extract, "", progress);
}

absl::StatusOr<Path> Decompressed(const Path& archive, const Progress& progress) {
  return Provide(archive, Decompress, ".tar", progress);
}

}  // namespace lockstep::data

#include "worker/uploads.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/sha256.h"
#include "data/formats/upload_archive.h"

namespace lockstep::worker {
namespace {

using FileClock = std::filesystem::file_time_type::clock;

// Tasks that read the folder share it, and whoever fills or removes the folder has it alone.
Path LockOf(Path folder) { return folder.replace_extension(".lock"); }

Path PartialOf(Path folder) { return folder.replace_extension(".partial"); }

void RemoveWhatIsUnused(const Path& uploads) {
  std::error_code error;
  for (const Path& entry : Entries(uploads)) {
    const auto age = FileClock::now() - std::filesystem::last_write_time(entry, error);
    if (error || age < std::chrono::days(30) || entry == LockOf(entry)) continue;
    const absl::StatusOr<Descriptor> alone = LockFile(LockOf(entry));
    if (!alone.ok()) continue;
    // What is half removed must not pass for whole.
    RenameDurably(entry, PartialOf(entry)).IgnoreError();
    std::filesystem::remove_all(PartialOf(entry), error);
  }
}

absl::Status Fill(const std::string& sha256, const rpc::CoordinatorClient& coordinator) {
  const Path folder = UploadFolder(sha256);
  RETURN_IF_ERROR(CreatePrivateFolder(folder.parent_path()));
  ASSIGN_OR_RETURN(const Descriptor alone, LockFile(LockOf(folder)));
  if (Exists(folder)) return absl::OkStatus();
  RemoveWhatIsUnused(folder.parent_path());

  const Path partial = PartialOf(folder);
  std::error_code ignored;
  std::filesystem::remove_all(partial, ignored);
  data::Unpacker unpacker(partial);
  absl::Status status = coordinator.Read(sha256, std::bind_front(&data::Unpacker::Add, &unpacker));
  status.Update(unpacker.Finish());
  if (status.ok() && syncfs(alone.get()) != 0) status = ErrnoStatus(partial.string());
  if (status.ok()) status = RenameDurably(partial, folder);
  std::filesystem::remove_all(partial, ignored);
  return status;
}

}  // namespace

Path UploadFolder(const std::string& sha256) { return CacheFolder() / "uploads" / sha256; }

void KeepUpload(const std::string& sha256) {
  std::error_code ignored;
  std::filesystem::last_write_time(UploadFolder(sha256), FileClock::now(), ignored);
}

absl::StatusOr<Descriptor> HoldUpload(const std::string& sha256,
                                      const rpc::CoordinatorClient& coordinator) {
  if (!Sha256::IsDigest(sha256)) return BadInput("the uploaded data has no proper name");
  const Path folder = UploadFolder(sha256);
  // Earlier releases left it readable.
  MakePrivate(folder.parent_path());
  if (!Exists(folder)) {
    RETURN_IF_ERROR(Fill(sha256, coordinator));
  }
  Descriptor shared(open(LockOf(folder).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (shared.get() < 0) return ErrnoStatus(LockOf(folder).string());
  if (flock(shared.get(), LOCK_SH | LOCK_NB) != 0 || !Exists(folder)) {
    return absl::UnavailableError(folder.string() + ": another worker is changing it");
  }
  KeepUpload(sha256);
  return shared;
}

}  // namespace lockstep::worker

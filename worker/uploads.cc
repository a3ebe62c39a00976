#include "worker/uploads.h"

#include <unistd.h>

#include "base/sha256.h"
#include "data/parcel.h"

namespace lockstep::worker {
namespace {

using FileClock = std::filesystem::file_time_type::clock;

void RemoveWhatIsUnused(const Path& uploads) {
  std::error_code error;
  for (const Path& entry : Entries(uploads)) {
    if (FileClock::now() - std::filesystem::last_write_time(entry, error) < std::chrono::days(30) ||
        error)
      continue;
    const Path doomed = uploads / UnguessableId();
    if (RenameDurably(entry, doomed).ok()) std::filesystem::remove_all(doomed, error);
  }
}

}  // namespace

Path UploadFolder(const std::string& sha256) { return CacheFolder() / "uploads" / sha256; }

void KeepUpload(const std::string& sha256) {
  std::error_code ignored;
  std::filesystem::last_write_time(UploadFolder(sha256), FileClock::now(), ignored);
}

absl::Status FetchUpload(const std::string& sha256, const rpc::CoordinatorClient& coordinator) {
  if (!Sha256::IsDigest(sha256)) return BadInput("the uploaded data has no proper name");
  const Path folder = UploadFolder(sha256);
  RETURN_IF_ERROR(CreateFolders(folder.parent_path()));
  const absl::StatusOr<Descriptor> lock = LockFile(folder.string() + ".lock", 1);
  // While another slot fetches it, the caller tries again.
  RETURN_IF_ERROR(lock.status());
  KeepUpload(sha256);
  if (Exists(folder)) return absl::OkStatus();
  RemoveWhatIsUnused(folder.parent_path());

  const Path partial = folder.string() + ".partial";
  std::error_code ignored;
  std::filesystem::remove_all(partial, ignored);
  data::Unpacker unpacker(partial);
  absl::Status status = coordinator.Read(sha256, std::bind_front(&data::Unpacker::Add, &unpacker));
  status.Update(unpacker.Finish());
  if (status.ok() && syncfs(lock->get()) != 0) status = ErrnoStatus(partial.string());
  if (status.ok()) status = RenameDurably(partial, folder);
  std::filesystem::remove_all(partial, ignored);
  return status;
}

}  // namespace lockstep::worker

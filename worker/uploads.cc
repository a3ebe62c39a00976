#include "worker/uploads.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <absl/functional/function_ref.h>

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

// Writes what is to be cached into a folder that is not there yet.
using Filler = absl::FunctionRef<absl::Status(const Path& folder)>;

absl::Status Fill(const Path& folder, Filler fill) {
  RETURN_IF_ERROR(CreatePrivateFolder(folder.parent_path()));
  ASSIGN_OR_RETURN(const Descriptor alone, LockFile(LockOf(folder)));
  if (Exists(folder)) return absl::OkStatus();
  RemoveWhatIsUnused(folder.parent_path());

  const Path partial = PartialOf(folder);
  std::error_code ignored;
  std::filesystem::remove_all(partial, ignored);
  absl::Status status = fill(partial);
  if (status.ok() && syncfs(alone.get()) != 0) status = ErrnoStatus(partial.string());
  if (status.ok()) status = RenameDurably(partial, folder);
  std::filesystem::remove_all(partial, ignored);
  return status;
}

void Touch(const Path& folder) {
  std::error_code ignored;
  std::filesystem::last_write_time(folder, FileClock::now(), ignored);
}

absl::StatusOr<Descriptor> Hold(const Path& folder, Filler fill) {
  // Earlier releases left it readable.
  MakePrivate(folder.parent_path());
  if (!Exists(folder)) {
    RETURN_IF_ERROR(Fill(folder, fill));
  }
  Descriptor shared(open(LockOf(folder).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (shared.get() < 0) return ErrnoStatus(LockOf(folder).string());
  if (flock(shared.get(), LOCK_SH | LOCK_NB) != 0 || !Exists(folder)) {
    return absl::UnavailableError(folder.string() + ": another worker is changing it");
  }
  Touch(folder);
  return shared;
}

}  // namespace

Path UploadFolder(const std::string& sha256) { return CacheFolder() / "uploads" / sha256; }

Path BaseFile(const std::string& sha256) {
  return UploadFolder(sha256 + "-base") / "model.safetensors";
}

void KeepUpload(const std::string& sha256) { Touch(UploadFolder(sha256)); }

absl::StatusOr<Descriptor> HoldUpload(const std::string& sha256,
                                      const rpc::CoordinatorClient& coordinator) {
  if (!Sha256::IsDigest(sha256)) return BadInput("the uploaded data has no proper name");
  return Hold(UploadFolder(sha256), [&](const Path& folder) {
    data::Unpacker unpacker(folder);
    absl::Status status =
        coordinator.Read(sha256, std::bind_front(&data::Unpacker::Add, &unpacker));
    status.Update(unpacker.Finish());
    return status;
  });
}

absl::StatusOr<Descriptor> HoldBase(const std::string& sha256,
                                    const rpc::CoordinatorClient& coordinator) {
  if (!Sha256::IsDigest(sha256)) return BadInput("the starting weights have no proper name");
  return Hold(BaseFile(sha256).parent_path(), [&](const Path& folder) -> absl::Status {
    RETURN_IF_ERROR(CreateFolders(folder));
    return coordinator.Download(sha256, folder / BaseFile(sha256).filename());
  });
}

}  // namespace lockstep::worker

#include "coordinator/artifact_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "base/sha256.h"
#include "base/text.h"

namespace lockstep::coordinator {
namespace {

// So that the last sync, for which a client waits, is short whatever the file's size.
constexpr int64_t kMaxUnsyncedBytes = 256 << 20;

class FileWriter : public ArtifactStore::Writer {
 public:
  explicit FileWriter(PendingFile file) : file_(std::move(file)) {}

  absl::Status Append(std::string_view bytes) override {
    size_ += std::ssize(bytes);
    if (size_ > kMaxArtifactBytes) {
      return absl::ResourceExhaustedError("the file is over the limit of " +
                                          FormatBytes(kMaxArtifactBytes));
    }
    hash_.Add(bytes);
    RETURN_IF_ERROR(file_.Append(bytes));
    if (size_ - synced_ < kMaxUnsyncedBytes) return absl::OkStatus();
    synced_ = size_;
    ASSIGN_OR_RETURN(const Descriptor written, OpenForReading(file_.path()));
    return fdatasync(written.get()) == 0 ? absl::OkStatus() : ErrnoStatus(file_.path().string());
  }

  absl::Status Commit(const std::string& sha256) override {
    if (hash_.Finish() != sha256) return absl::DataLossError("the file did not arrive whole");
    return file_.Commit(file_.path().parent_path() / sha256);
  }

 private:
  PendingFile file_;
  Sha256 hash_;
  int64_t size_ = 0;
  int64_t synced_ = 0;
};

class FolderStore : public ArtifactStore {
 public:
  explicit FolderStore(Path folder) : folder_(std::move(folder)) {}

  absl::StatusOr<std::unique_ptr<Writer>> NewWriter() override {
    ASSIGN_OR_RETURN(PendingFile file, PendingFile::In(folder_));
    return std::make_unique<FileWriter>(std::move(file));
  }

  bool Contains(const std::string& sha256) const override {
    return Sha256::IsDigest(sha256) && Exists(folder_ / sha256);
  }

  bool Touch(const std::string& sha256) override {
    return Sha256::IsDigest(sha256) &&
           utimensat(AT_FDCWD, (folder_ / sha256).c_str(), nullptr, 0) == 0;
  }

  double TimeOf(const std::string& sha256) const override {
    struct stat about = {};
    if (!Sha256::IsDigest(sha256) || stat((folder_ / sha256).c_str(), &about) != 0) return 0;
    return static_cast<double>(about.st_mtim.tv_sec) +
           1e-9 * static_cast<double>(about.st_mtim.tv_nsec);
  }

  std::vector<std::string> List() const override {
    std::vector<std::string> names;
    for (const Path& file : Entries(folder_)) {
      if (Sha256::IsDigest(file.filename().native())) names.push_back(file.filename());
    }
    return names;
  }

  void Remove(const std::string& sha256) override {
    if (Sha256::IsDigest(sha256)) RemoveFile(folder_ / sha256);
  }

  absl::Status Read(const std::string& sha256,
                    const std::function<absl::Status(std::string)>& on_chunk) const override {
    if (!Contains(sha256)) return absl::NotFoundError("there is no artifact " + Quoted(sha256));
    return ReadInChunks(folder_ / sha256, on_chunk);
  }

 private:
  Path folder_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ArtifactStore>> OpenArtifactFolder(const Path& folder) {
  RETURN_IF_ERROR(CreateFolders(folder));
  PendingFile::SweepFolder(folder);
  return std::make_unique<FolderStore>(folder);
}

}  // namespace lockstep::coordinator

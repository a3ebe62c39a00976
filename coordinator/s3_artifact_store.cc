#include "coordinator/s3_artifact_store.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/log.h"
#include "base/sha256.h"
#include "base/signals.h"
#include "base/text.h"
#include "coordinator/artifact_prefix.h"
#include "rpc/s3/parts.h"

namespace lockstep::coordinator {
namespace {

namespace s3 = rpc::s3;

constexpr std::chrono::minutes kSignatureLife(20);
constexpr std::chrono::hours kIdleUploadLife(1);

// Whatever is wrong with the store, an operator can fix it, so a worker should keep trying.
absl::Status AsOutage(const absl::Status& status) {
  return status.ok() ? status : absl::UnavailableError(status.message());
}

absl::Status BeingDeleted() {
  return absl::FailedPreconditionError("an earlier copy of the artifact is being deleted");
}

}  // namespace

class S3ArtifactStore::BufferingWriter : public Writer {
 public:
  BufferingWriter(S3ArtifactStore& store, std::unique_ptr<Writer> file)
      : store_(store), file_(std::move(file)) {}

  absl::Status Append(std::string_view bytes) override { return file_->Append(bytes); }

  absl::Status Commit(const std::string& sha256) override {
    RETURN_IF_ERROR(file_->Commit(sha256));
    const std::scoped_lock lock(store_.mutex_);
    store_.Enter(sha256);
    store_.unsent_.insert(sha256);
    store_.has_news_ = true;
    store_.woken_.notify_one();
    return absl::OkStatus();
  }

 private:
  S3ArtifactStore& store_;
  const std::unique_ptr<Writer> file_;
};

S3ArtifactStore::S3ArtifactStore(s3::Client client, S3Url prefix, Path folder,
                                 std::unique_ptr<ArtifactStore> buffer)
    : client_(std::move(client)),
      prefix_(std::move(prefix)),
      folder_(std::move(folder)),
      buffer_(std::move(buffer)) {}

absl::StatusOr<std::unique_ptr<S3ArtifactStore>> S3ArtifactStore::Open(const S3Url& prefix,
                                                                       const Path& state) {
  ASSIGN_OR_RETURN(const s3::Client client, s3::Client::Create());
  s3::RetryPolicy policy = client.policy();
  policy.stop = StopRequested;
  policy.waits_for_server = Exists(state / kPrefixNote);
  RETURN_IF_ERROR(ClaimArtifactPrefix(client.With(policy), prefix, state));
  const Path folder = state / "artifacts";
  ASSIGN_OR_RETURN(std::unique_ptr<ArtifactStore> buffer, OpenArtifactFolder(folder));
  std::unique_ptr<S3ArtifactStore> store(
      new S3ArtifactStore(client, prefix, folder, std::move(buffer)));
  RETURN_IF_ERROR(client.With(policy).List(prefix, [&](const s3::Object& object) {
    if (Sha256::IsDigest(object.name)) store->times_[object.name] = object.modified;
    return absl::OkStatus();
  }));
  for (const std::string& sha256 : store->buffer_->List()) {
    store->times_[sha256] = store->buffer_->TimeOf(sha256);
    store->unsent_.insert(sha256);
  }
  store->worker_ = std::jthread(std::bind_front(&S3ArtifactStore::Work, store.get()));
  return store;
}

s3::Client S3ArtifactStore::ClientFor(Duration budget, std::function<bool()> stop) const {
  s3::RetryPolicy policy = client_.policy();
  policy.budget = budget;
  policy.stop = std::move(stop);
  return client_.With(std::move(policy));
}

void S3ArtifactStore::Enter(const std::string& sha256) {
  times_[sha256] = UnixSeconds();
  removed_.erase(sha256);
}

bool S3ArtifactStore::MayWrite(const std::string& sha256) const {
  const auto found = deleting_until_.find(sha256);
  return found == deleting_until_.end() || found->second < Now();
}

absl::StatusOr<std::unique_ptr<ArtifactStore::Writer>> S3ArtifactStore::NewWriter() {
  ASSIGN_OR_RETURN(std::unique_ptr<Writer> file, buffer_->NewWriter());
  return std::make_unique<BufferingWriter>(*this, std::move(file));
}

bool S3ArtifactStore::Contains(const std::string& sha256) const {
  const std::scoped_lock lock(mutex_);
  return times_.contains(sha256);
}

bool S3ArtifactStore::Touch(const std::string& sha256) {
  const std::scoped_lock lock(mutex_);
  if (!times_.contains(sha256)) return false;
  Enter(sha256);
  return true;
}

double S3ArtifactStore::TimeOf(const std::string& sha256) const {
  const std::scoped_lock lock(mutex_);
  const auto found = times_.find(sha256);
  return found == times_.end() ? 0 : found->second;
}

std::vector<std::string> S3ArtifactStore::List() const {
  const std::scoped_lock lock(mutex_);
  const auto names = std::views::keys(times_);
  return {names.begin(), names.end()};
}

void S3ArtifactStore::Remove(const std::string& sha256) {
  const std::scoped_lock lock(mutex_);
  if (times_.erase(sha256) == 0) return;
  if (unsent_.erase(sha256) > 0) buffer_->Remove(sha256);
  removed_.insert(sha256);
  has_news_ = true;
  woken_.notify_one();
}

absl::Status S3ArtifactStore::Read(const std::string& sha256,
                                   const std::function<absl::Status(std::string)>& on_chunk) const {
  if (!Contains(sha256)) return absl::NotFoundError("there is no artifact " + Quoted(sha256));
  absl::Status taken;
  Instant passed_at = Now();
  const auto pass = [&](std::string_view chunk) {
    passed_at = Now();
    return taken = on_chunk(std::string(chunk));
  };
  // It leaves the buffer only once the store has it.
  absl::Status buffered = buffer_->Read(sha256, pass);
  if (!absl::IsNotFound(buffered) || !taken.ok()) return buffered;
  const auto reader_has_gone = [&] {
    return !taken.ok() || (Now() - passed_at > std::chrono::seconds(1) && !pass("").ok());
  };
  const absl::Status status =
      ClientFor(client_.policy().budget, reader_has_gone).Get(prefix_.Child(sha256), "", pass);
  RETURN_IF_ERROR(taken);
  return absl::IsNotFound(status) ? status : AsOutage(status);
}

std::optional<s3::Request> S3ArtifactStore::SignDownload(const std::string& sha256) const {
  {
    const std::scoped_lock lock(mutex_);
    if (!times_.contains(sha256) || unsent_.contains(sha256)) return std::nullopt;
  }
  absl::StatusOr<s3::Request> request = client_.Sign(prefix_.Child(sha256), {"GET"});
  return request.ok() ? std::optional(*std::move(request)) : std::nullopt;
}

absl::StatusOr<std::string> S3ArtifactStore::BeginUpload(const std::string& sha256,
                                                         const std::function<bool()>& stop) {
  if (!Sha256::IsDigest(sha256)) return BadInput("sha256: is not one");
  std::unique_lock lock(mutex_);
  if (!MayWrite(sha256)) return BeingDeleted();
  lock.unlock();
  absl::StatusOr<std::string> upload =
      ClientFor(client_.policy().timeout, stop).BeginUpload(prefix_.Child(sha256));
  RETURN_IF_ERROR(AsOutage(upload.status()));
  lock.lock();
  uploads_[*upload] = {sha256, Now() + kIdleUploadLife};
  return upload;
}

absl::StatusOr<s3::Request> S3ArtifactStore::SignPart(const std::string& upload, int number,
                                                      const std::string& part_sha256) {
  if (!Sha256::IsDigest(part_sha256)) return BadInput("sha256: is not one");
  if (number < 1 || number > s3::kMaxParts) return BadInput("number: must be from 1 to 10,000");
  std::unique_lock lock(mutex_);
  const auto found = uploads_.find(upload);
  if (found == uploads_.end()) return absl::NotFoundError("there is no such upload");
  found->second.expiry = Now() + kIdleUploadLife;
  const S3Url url = prefix_.Child(found->second.sha256);
  lock.unlock();
  return client_.Sign(url, s3::Client::PutPart(upload, number, part_sha256));
}

absl::Status S3ArtifactStore::FinishUpload(const std::string& upload,
                                           const std::vector<std::string>& etags,
                                           const std::function<bool()>& stop) {
  std::unique_lock lock(mutex_);
  const auto found = uploads_.find(upload);
  if (found == uploads_.end()) return absl::NotFoundError("there is no such upload");
  const std::string sha256 = found->second.sha256;
  if (etags.empty() || !MayWrite(sha256)) {
    found->second.expiry = Now();
    return etags.empty() ? absl::OkStatus() : BeingDeleted();
  }
  uploads_.erase(found);
  const auto completing = completing_.insert(sha256);
  lock.unlock();
  const absl::Status status = ClientFor(client_.policy().timeout, stop)
                                  .CompleteUpload(prefix_.Child(sha256), upload, etags)
                                  .status();
  lock.lock();
  completing_.erase(completing);
  if (status.ok()) {
    Enter(sha256);
  } else {
    uploads_[upload] = {sha256, Now()};
    // The object may be there all the same.
    if (!times_.contains(sha256)) removed_.insert(sha256);
  }
  return AsOutage(status);
}

absl::Status S3ArtifactStore::DeleteRemoved(const std::stop_token& stop) {
  // One attempt each, so that none goes unanswered unseen.
  const s3::Client client = ClientFor({}, [&] { return stop.stop_requested(); });
  std::unique_lock lock(mutex_);
  std::erase_if(deleting_until_, [](const auto& entry) { return entry.second < Now(); });
  for (const std::string& sha256 : std::set(removed_)) {
    if (!removed_.contains(sha256) || completing_.contains(sha256)) continue;
    const bool was_clear = MayWrite(sha256);
    deleting_until_[sha256] = Now() + kSignatureLife;
    lock.unlock();
    const absl::Status status = client.Delete(prefix_.Child(sha256));
    lock.lock();
    if (was_clear && !absl::IsUnavailable(status)) deleting_until_.erase(sha256);
    RETURN_IF_ERROR(status);
    removed_.erase(sha256);
  }
  return absl::OkStatus();
}

absl::Status S3ArtifactStore::SendBuffered(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  for (const std::string& sha256 : std::set(unsent_)) {
    if (!unsent_.contains(sha256) || !MayWrite(sha256)) continue;
    lock.unlock();
    const s3::Client client = ClientFor(client_.policy().timeout,
                                        [&] { return stop.stop_requested() || !Contains(sha256); });
    absl::StatusOr<Descriptor> file = OpenForReading(folder_ / sha256);
    const absl::Status status =
        file.ok() ? client.Put(prefix_.Child(sha256), *file, file->Stamp().bytes).status()
                  : file.status();
    lock.lock();
    // It has been removed meanwhile.
    if (absl::IsCancelled(status) && !stop.stop_requested()) continue;
    RETURN_IF_ERROR(absl::IsNotFound(file.status()) ? absl::OkStatus() : status);
    unsent_.erase(sha256);
    buffer_->Remove(sha256);
    // Closing it frees its blocks, which can take a while.
    lock.unlock();
    file = Descriptor();
    lock.lock();
  }
  return absl::OkStatus();
}

void S3ArtifactStore::AbortExpiredUploads() {
  std::unique_lock lock(mutex_);
  for (const auto& [id, upload] : std::map(uploads_)) {
    if (upload.expiry > Now()) continue;
    lock.unlock();
    const absl::Status status = client_.AbortUpload(prefix_.Child(upload.sha256), id);
    lock.lock();
    if (absl::IsUnavailable(status)) return;
    uploads_.erase(id);
  }
}

void S3ArtifactStore::Work(const std::stop_token& stop) {
  for (bool failing = false; !stop.stop_requested();) {
    absl::Status status = SendBuffered(stop);
    status.Update(DeleteRemoved(stop));
    if (stop.stop_requested()) return;
    AbortExpiredUploads();
    if (!status.ok() && !failing) Warn("--artifacts: ", status.message(), "; trying again");
    if (status.ok() && failing) Log("--artifacts: the store has caught up");
    failing = !status.ok();
    std::unique_lock lock(mutex_);
    woken_.wait_for(lock, stop, std::chrono::seconds(1), [&] { return has_news_ && !failing; });
    has_news_ = false;
  }
}

}  // namespace lockstep::coordinator

#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "coordinator/artifact_store.h"
#include "rpc/s3/client.h"

namespace lockstep::coordinator {

// Artifacts as the objects PREFIX/SHA256. It answers from an index in memory, and a thread of its
// own writes and deletes. What comes through a Writer waits in the state's folder of artifacts
// until the store has it, so uploads go on while the store is away. Thread-safe.
class S3ArtifactStore final : public ArtifactStore {
 public:
  // Waits for the store's listing. The artifacts that are in the state move to the store.
  static absl::StatusOr<std::unique_ptr<S3ArtifactStore>> Open(const S3Url& prefix,
                                                               const Path& state);

  absl::StatusOr<std::unique_ptr<Writer>> NewWriter() override;
  bool Contains(const std::string& sha256) const override;
  bool Touch(const std::string& sha256) override;
  double TimeOf(const std::string& sha256) const override;
  std::vector<std::string> List() const override;
  void Remove(const std::string& sha256) override;
  absl::Status Read(const std::string& sha256,
                    const std::function<absl::Status(std::string)>& on_chunk) const override;

  // The rest is for nodes that reach the store themselves, as transfer.proto describes. Each may
  // wait for the network.
  std::optional<rpc::s3::Request> SignDownload(const std::string& sha256) const;
  absl::StatusOr<std::string> BeginUpload(const std::string& sha256,
                                          const std::function<bool()>& stop);
  absl::StatusOr<rpc::s3::Request> SignPart(const std::string& upload, int number,
                                            const std::string& part_sha256);
  absl::Status FinishUpload(const std::string& upload, const std::vector<std::string>& etags,
                            const std::function<bool()>& stop);

 private:
  class BufferingWriter;

  struct Upload {
    std::string sha256;
    // It is aborted then.
    Instant expiry;
  };

  S3ArtifactStore(rpc::s3::Client client, S3Url prefix, Path folder,
                  std::unique_ptr<ArtifactStore> buffer);

  rpc::s3::Client ClientFor(Duration budget, std::function<bool()> stop) const;

  // These two need the lock.
  void Enter(const std::string& sha256);
  bool MayWrite(const std::string& sha256) const;

  void Work(const std::stop_token& stop);
  absl::Status DeleteRemoved(const std::stop_token& stop);
  absl::Status SendBuffered(const std::stop_token& stop);
  void AbortExpiredUploads();

  const rpc::s3::Client client_;
  const S3Url prefix_;
  const Path folder_;
  const std::unique_ptr<ArtifactStore> buffer_;

  mutable std::mutex mutex_;
  std::condition_variable_any woken_;
  bool has_news_ = false;
  // Of every artifact, for TimeOf.
  std::map<std::string, double> times_;
  // Those that are in the buffer.
  std::set<std::string> unsent_;
  // Objects that are still to be deleted.
  std::set<std::string> removed_;
  // A job that goes back writes the same checkpoints again, and a DELETE that got no answer may yet
  // arrive. So the name is not written until the request's signature has expired.
  std::map<std::string, Instant> deleting_until_;
  // Those whose uploads are being completed, and which are not deleted meanwhile.
  std::multiset<std::string> completing_;
  // By the store's ids.
  std::map<std::string, Upload> uploads_;

  std::jthread worker_;
};

}  // namespace lockstep::coordinator

#pragma once

#include <mutex>
#include <string>

#include "history/job_store.h"
#include "rpc/access.h"

// Who may have a job's weights, data and logs.

namespace lockstep::coordinator {

// Its owner, the accounts in its share_with, admins and nodes may.
absl::Status CheckReader(const v1::Job& job, const rpc::Caller& caller);

// Any viewer can learn an artifact's hash, so that alone gives no right to it. Thread-safe.
class ArtifactReaders {
 public:
  explicit ArtifactReaders(history::JobStore store) : store_(std::move(store)) {}

  absl::Status NoteUpload(const std::string& sha256, const rpc::Caller& caller);
  // Whoever has uploaded it may, and so may the readers of any job that has a use for it.
  absl::StatusOr<bool> MayRead(const std::string& sha256, const rpc::Caller& caller);

 private:
  std::mutex mutex_;
  history::JobStore store_;
};

}  // namespace lockstep::coordinator

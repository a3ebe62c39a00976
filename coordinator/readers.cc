#include "coordinator/readers.h"

#include <algorithm>

namespace lockstep::coordinator {

absl::Status CheckReader(const v1::Job& job, const rpc::Caller& caller) {
  if (caller.is_admin || caller.is_node || job.owner() == caller.name ||
      std::ranges::count(job.spec().share_with(), caller.name) > 0) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      absl::StrCat("job ", job.id(), " is not ", caller.name,
                   "'s, and its share_with does not name that account"));
}

absl::Status ArtifactReaders::NoteUpload(const std::string& sha256, const rpc::Caller& caller) {
  if (caller.is_admin || caller.is_node) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  return store_.AddUploader(sha256, caller.name);
}

absl::StatusOr<bool> ArtifactReaders::MayRead(const std::string& sha256,
                                              const rpc::Caller& caller) {
  if (caller.is_admin || caller.is_node) return true;
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const bool uploaded, store_.HasUploaded(sha256, caller.name));
  if (uploaded) return true;
  for (int64_t after = 0;;) {
    ASSIGN_OR_RETURN(const std::vector<v1::JobRecord> records, store_.JobsUsing(sha256, after));
    if (records.empty()) return false;
    for (const v1::JobRecord& record : records) {
      if (CheckReader(record.job(), caller).ok()) return true;
    }
    after = history::NumberOf(records.back().job().id());
  }
}

}  // namespace lockstep::coordinator

#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "base/signals.h"
#include "cli/s3/folder_sync.h"
#include "cli/s3/lease.h"
#include "data/fetch/s3_cache.h"

namespace lockstep::cli {

// A run's folder in S3. The run works in a copy in the cache, which a thread sends on as it
// changes, so a store that is away holds nothing up.
class RemoteRun {
 public:
  // Null unless `out` is an s3:// URL, which then becomes the copy's path.
  static absl::StatusOr<std::unique_ptr<RemoteRun>> Open(std::string& out);
  // The same, where `resume` may lie under `out`, or may be the folder if there is no `out`.
  static absl::StatusOr<std::unique_ptr<RemoteRun>> Open(std::string& out, std::string& resume);

  RemoteRun(const RemoteRun&) = delete;
  ~RemoteRun();

  // Returns once the store has everything. Otherwise the copy is kept for the next command.
  absl::Status Finish();

 private:
  RemoteRun(rpc::s3::Client client, S3Url url, data::S3CacheEntry entry, Descriptor lock);

  absl::Status Begin();
  // A copy of the client that no signal stops, since a signal asks for a last checkpoint.
  rpc::s3::Client Sender(const std::stop_token& stop) const;
  absl::Status SendAll(const rpc::s3::Client& client);
  absl::Status KeepSending(const std::stop_token& stop);

  const rpc::s3::Client client_;
  const S3Url url_;
  data::S3CacheEntry entry_;
  const Descriptor lock_;
  const Path folder_;
  FolderSync sync_;
  std::unique_ptr<Lease> lease_;
  std::atomic<bool> finishing_ = false;
  WakeUp wake_up_;
  absl::Status outcome_;
  std::jthread sender_;
};

}  // namespace lockstep::cli

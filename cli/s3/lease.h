#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "rpc/s3/client.h"

namespace lockstep::cli {

// What a lock is to a run's folder, for a prefix: an object that its holder writes anew every few
// seconds. One that has stayed the same for three such periods is taken over. Thread-safe.
class Lease {
 public:
  // Only one process at a time may use a `holder`, so it need not wait for its own earlier lease.
  static absl::StatusOr<std::unique_ptr<Lease>> Take(const rpc::s3::Client& client,
                                                     const S3Url& prefix, std::string holder);

  // Whether the holder had it last, so that nobody else has written to the prefix since.
  bool was_own() const { return was_own_; }
  // Whether the last holder, whoever it was, did not finish.
  bool was_left() const { return was_left_; }
  bool is_lost() const { return lost_; }

  // Renews it if that is overdue. FAILED_PRECONDITION once it is lost.
  absl::Status Check();
  // Otherwise it runs out.
  void Release();

 private:
  Lease(const rpc::s3::Client& client, S3Url prefix, std::string holder);

  absl::Status AwaitEarlierHolder(const rpc::s3::Client& client);
  absl::Status Write(const rpc::s3::Client& client);
  absl::Status Renew(const std::stop_token& stop);

  const rpc::s3::Client client_;
  const S3Url prefix_;
  const S3Url url_;
  const std::string holder_;
  const Duration period_;
  bool was_own_ = false;
  bool was_left_ = false;
  std::atomic<bool> lost_ = false;
  // Two runs that start together both write it, and the later one wins.
  std::atomic<bool> read_back_ = false;
  std::atomic<Instant> renewed_at_;
  std::jthread renewer_;
};

}  // namespace lockstep::cli

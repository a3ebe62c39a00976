#pragma once

#include <mutex>

#include "rpc/s3/signature.h"

namespace lockstep::rpc::s3 {

// Finds credentials where AWS's tools do, and renews them before they expire. It asks an instance's
// metadata only if AWS_EC2_METADATA_DISABLED is `false`. Thread-safe.
class CredentialCache {
 public:
  explicit CredentialCache(Endpoint sts) : sts_(std::move(sts)) {}

  // Makes one attempt.
  absl::StatusOr<Credentials> Get(RetryPolicy policy);
  // For when the store says that they have expired.
  void Forget();

 private:
  const Endpoint sts_;
  std::mutex mutex_;
  Credentials credentials_ = {.expiry = absl::InfinitePast()};
  absl::Time renew_at_ = absl::InfinitePast();
};

}  // namespace lockstep::rpc::s3

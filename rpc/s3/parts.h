#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "rpc/s3/transport.h"

// The parts of a multipart upload.
namespace lockstep::rpc::s3 {

inline constexpr int kMaxParts = 10'000;

// The size of all but the last.
int64_t PartBytes(int64_t file_bytes);

// Passes it on in pieces of at most 512 KiB, until `stop` is true.
absl::Status ReadSlice(const FileSlice& slice, const std::function<bool()>& stop,
                       const std::function<void(std::string_view)>& take);

// Parts count from 1.
using PartSender =
    std::function<absl::StatusOr<Response>(int number, const FileSlice&, const RetryPolicy&)>;

// Sends the first `bytes` of a file, a few parts at a time, and returns their ETags.
absl::StatusOr<std::vector<std::string>> SendParts(const Descriptor& file, int64_t bytes,
                                                   const RetryPolicy& policy,
                                                   const PartSender& send);

// Calls `work` for each index, on several threads. After a failure, which it returns, it begins no
// more, and the policy that `work` was given says stop.
absl::Status InParallel(int64_t count, int threads, RetryPolicy policy,
                        const std::function<absl::Status(int64_t, const RetryPolicy&)>& work);

}  // namespace lockstep::rpc::s3

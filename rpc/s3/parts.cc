#include "rpc/s3/parts.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/math.h"

namespace lockstep::rpc::s3 {

int64_t PartBytes(int64_t file_bytes) {
  return std::max<int64_t>(16, CeilDiv(file_bytes, int64_t{kMaxParts} << 20)) << 20;
}

absl::Status ReadSlice(const FileSlice& slice, const std::function<bool()>& stop,
                       const std::function<void(std::string_view)>& take) {
  for (int64_t done = 0; done < slice.bytes;) {
    if (stop()) return absl::CancelledError("stopped");
    ASSIGN_OR_RETURN(
        const std::string piece,
        slice.file->ReadAt(slice.offset + done, std::min<int64_t>(512 << 10, slice.bytes - done)));
    if (piece.empty()) return absl::AbortedError("the file shrank");
    take(piece);
    done += std::ssize(piece);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> SendParts(const Descriptor& file, int64_t bytes,
                                                   const RetryPolicy& policy,
                                                   const PartSender& send) {
  const int64_t size = PartBytes(bytes);
  std::vector<std::string> etags(CeilDiv(bytes, size));
  const auto send_one = [&](int64_t index, const RetryPolicy& own) -> absl::Status {
    const FileSlice part = {&file, index * size, std::min(size, bytes - index * size)};
    ASSIGN_OR_RETURN(const Response response, send(static_cast<int>(index) + 1, part, own));
    etags[index] = response.Header("etag");
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(InParallel(std::ssize(etags), 4, policy, send_one));
  return etags;
}

absl::Status InParallel(int64_t count, int threads, RetryPolicy policy,
                        const std::function<absl::Status(int64_t, const RetryPolicy&)>& work) {
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  absl::Status first_failure;
  policy.stop = [&failed, stop = std::move(policy.stop)] { return failed || stop(); };
  const auto take_turns = [&] {
    for (int64_t index = next++; index < count && !failed; index = next++) {
      absl::Status status = work(index, policy);
      if (!status.ok() && !failed.exchange(true)) first_failure = std::move(status);
    }
  };
  std::vector<std::jthread> others(std::clamp<int64_t>(count, 1, threads) - 1);
  for (std::jthread& other : others) other = std::jthread(take_turns);
  take_turns();
  others.clear();
  return first_failure;
}

}  // namespace lockstep::rpc::s3

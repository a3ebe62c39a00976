#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>

#include "base/clock.h"
#include "data/pipeline/collator.h"

namespace lockstep::data {

// Prepares microbatches on threads of its own, a bounded number ahead of their use, and hands them
// over in the order of the requests. It has no state worth saving: a microbatch depends on its
// request alone.
class Loader {
 public:
  // Gives the next request, or nothing if there is none for now. Calls do not overlap.
  using Requests = std::function<std::optional<ShardRequest>()>;

  struct Options {
    int64_t largest_shard;
    int threads = 1;
    // The consumer takes this many microbatches in a burst.
    int64_t burst = 1;
    // While the consumer has to wait, threads are added up to this many.
    int most_threads = 0;
  };

  // The memory that one takes, where decoded pictures are no larger than the samples.
  static int64_t BytesFor(const ops::MicrobatchLayout& microbatch, const Options& options);

  Loader(const Collator& collator, Requests requests, const Options& options);
  Loader(const Loader&) = delete;
  ~Loader();

  // Runs `change`, which gives the requests more to give, between two calls of them.
  void Extend(absl::FunctionRef<void()> change);

  // The next microbatch, valid until the call after. There must be a request left.
  absl::StatusOr<std::span<const std::byte>> Next(const std::stop_token& stop = {});
  // The same, but it stays the next.
  absl::StatusOr<std::span<const std::byte>> Peek(const std::stop_token& stop = {});
  // The memory of its microbatches.
  int64_t bytes() const { return bytes_; }
  int threads() const { return static_cast<int>(threads_.size()); }
  // How long Next has waited since the last call of this.
  Duration TakeWait() { return std::exchange(waited_, {}); }

 private:
  struct Slot {
    std::vector<float> memory;
    int64_t bytes = 0;
    absl::Status status;
    bool ready = false;
  };

  void AddThread();
  void FollowNeed(Duration wait);
  void Produce(int thread, const std::stop_token& stop);

  const Collator& collator_;
  const Options options_;
  const int64_t microbatch_bytes_;
  int64_t bytes_ = 0;
  Duration waited_{};
  // Since the need for another thread was last judged.
  Instant judged_at_;
  Duration lately_waited_{};
  int64_t judged_after_ = 0;

  std::mutex mutex_;
  std::condition_variable room_;
  std::condition_variable_any filled_;
  // A ring. A slot's contents belong to its producer until it is ready, and then to the consumer.
  std::vector<Slot> slots_;
  // Memory that no slot has.
  std::vector<std::vector<float>> spare_;
  Requests requests_;
  int64_t claimed_ = 0;
  int64_t taken_ = 0;
  int64_t released_ = 0;
  bool stopping_ = false;

  std::vector<std::jthread> threads_;
};

}  // namespace lockstep::data

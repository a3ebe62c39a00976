#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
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
//
// A staged loader's threads also send each microbatch to a device, from pinned memory of their own.
// So they go on doing that while the consumer waits for anything else.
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

  // The memory that one takes, where decoded images are no larger than the samples.
  static int64_t BytesFor(const ops::MicrobatchLayout& microbatch, const Options& options);

  // How many microbatches of this size a staged one keeps on its device.
  static int64_t StagedSlots(int64_t microbatch_bytes, int64_t burst);

  // It is staged if there is an uploader, whose back end must then outlive it.
  static absl::StatusOr<std::unique_ptr<Loader>> Create(const Collator& collator, Requests requests,
                                                        const Options& options,
                                                        ops::Uploader* uploader);
  // One that is not staged.
  Loader(const Collator& collator, Requests requests, const Options& options)
      : Loader(collator, std::move(requests), options, nullptr) {}
  Loader(const Loader&) = delete;
  ~Loader();

  // Runs `change`, which gives the requests more to give, between two calls of them.
  void Extend(absl::FunctionRef<void()> change);

  bool staged() const { return ring_ != nullptr; }
  // If not staged: the next microbatch, valid until the call after. There must be a request left.
  absl::StatusOr<std::span<const std::byte>> Next(const std::stop_token& stop = {});
  // If staged: has the device put the next `count`, at most a burst, `stride` bytes apart. After a
  // failure the loader is of no more use.
  absl::Status Deliver(int64_t count, ops::Address to, int64_t stride,
                       const std::stop_token& stop = {});
  // Of the next microbatch, which stays the next.
  absl::StatusOr<ops::Lengths> PeekLengths(const std::stop_token& stop = {});
  // The memory of its microbatches, on the host.
  int64_t bytes() const { return bytes_; }
  int threads() const { return static_cast<int>(threads_.size()); }
  // How long the consumer has waited for data since the last call of this.
  Duration TakeWait() { return std::exchange(waited_, {}); }

 private:
  // A batch's step, and its position in an evaluation.
  using BatchId = std::pair<uint32_t, uint32_t>;

  struct Slot {
    BatchId batch;
    std::vector<float> memory;
    // Once they have been sent, only the size of its bytes holds.
    ops::HostMicrobatch microbatch;
    ops::Lengths lengths{};
    absl::Status status;
    bool ready = false;
  };

  using Sender = ops::StagingRing::Sender;

  Loader(const Collator& collator, Requests requests, const Options& options,
         std::unique_ptr<ops::StagingRing> ring);

  void AddThread();
  void FollowNeed(Duration wait);
  // Waits for the next microbatch, which stays the next.
  absl::StatusOr<const Slot*> Peek(const std::stop_token& stop);
  // Waits while the device is so far behind that the next `count` may have had no slot for long.
  absl::Status KeepPace(int64_t count);
  // The sender is null unless it is staged.
  void Produce(int thread, Sender* sender, const std::stop_token& stop);

  const Collator& collator_;
  const Options options_;
  const int64_t microbatch_bytes_;
  const std::unique_ptr<ops::StagingRing> ring_;
  const int64_t staged_slots_;
  std::vector<ops::StagingRing::Delivery> deliveries_;
  int64_t bytes_ = 0;
  Duration waited_{};
  // Of the latest microbatch that the consumer has seen.
  std::optional<BatchId> batch_;
  ops::Lengths batch_lengths_{};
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
  // Of adding threads.
  absl::Status status_;

  std::vector<std::jthread> threads_;
};

}  // namespace lockstep::data

#include "data/pipeline/loader.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/tracer.h"
#include "ops/core/host_backend.h"

namespace lockstep::data {
namespace {

// Small microbatches get a longer ring, so that producers wake less often.
int64_t CheapSlots(int64_t microbatch_bytes) {
  return std::min<int64_t>(64, (4 << 20) / microbatch_bytes);
}

int64_t SlotsFor(int64_t microbatch_bytes, const Loader::Options& options) {
  return std::max(options.burst + options.threads + 1, CheapSlots(microbatch_bytes));
}

}  // namespace

int64_t Loader::BytesFor(const ops::MicrobatchLayout& microbatch, const Options& options) {
  // Each thread has an image and a spare one.
  return SlotsFor(microbatch.bytes(), options) * microbatch.bytes() +
         microbatch.bytes() / microbatch.shape.samples * 2 * options.threads;
}

int64_t Loader::StagedSlots(int64_t microbatch_bytes, int64_t burst) {
  return std::max(2 * burst, CheapSlots(microbatch_bytes));
}

absl::StatusOr<std::unique_ptr<Loader>> Loader::Create(const Collator& collator, Requests requests,
                                                       const Options& options,
                                                       ops::Uploader* uploader) {
  std::unique_ptr<ops::StagingRing> ring;
  if (uploader != nullptr) {
    const int64_t bytes = collator.LargestLayout(options.largest_shard).bytes();
    ASSIGN_OR_RETURN(ring, uploader->NewRing(StagedSlots(bytes, options.burst), bytes));
  }
  std::unique_ptr<Loader> loader(
      new Loader(collator, std::move(requests), options, std::move(ring)));
  RETURN_IF_ERROR(loader->status_);
  return loader;
}

Loader::Loader(const Collator& collator, Requests requests, const Options& options,
               std::unique_ptr<ops::StagingRing> ring)
    : collator_(collator),
      options_(options),
      microbatch_bytes_(collator.LargestLayout(options.largest_shard).bytes()),
      ring_(std::move(ring)),
      staged_slots_(StagedSlots(microbatch_bytes_, options.burst)),
      requests_(std::move(requests)) {
  Options largest = options;
  largest.threads = std::max(options.threads, options.most_threads);
  // Each thread may hold one that has no room on the device yet.
  slots_.resize(staged() ? staged_slots_ + largest.threads : SlotsFor(microbatch_bytes_, largest));
  spare_.reserve(slots_.size());
  const std::scoped_lock lock(mutex_);
  for (int i = 0; i < options.threads && status_.ok(); ++i) AddThread();
}

void Loader::AddThread() {
  Options now = options_;
  now.threads = static_cast<int>(threads_.size()) + 1;
  const absl::StatusOr<Sender*> sender = staged() ? ring_->AddSender() : nullptr;
  status_ = sender.status();
  if (!status_.ok()) return;
  const int64_t buffers = staged() ? now.threads : SlotsFor(microbatch_bytes_, now);
  for (; bytes_ < buffers * microbatch_bytes_; bytes_ += microbatch_bytes_) {
    if (!staged()) spare_.emplace_back(microbatch_bytes_ / 4);
  }
  threads_.emplace_back([this, thread = now.threads - 1, sender = *sender](
                            const std::stop_token& stop) { Produce(thread, sender, stop); });
}

void Loader::FollowNeed(Duration wait) {
  if (std::ssize(threads_) >= options_.most_threads) return;
  lately_waited_ += wait;
  const Instant now = Now();
  // The first burst is waited for however many threads there are.
  if (taken_ >= options_.burst) {
    const Duration elapsed = now - judged_at_;
    if (taken_ - judged_after_ < options_.burst || elapsed < std::chrono::milliseconds(100)) return;
    // About twice as many, if the threads are all that is waited for.
    const double share = Seconds(lately_waited_) / Seconds(elapsed);
    const auto more = static_cast<int64_t>(std::ceil(share * static_cast<double>(threads_.size())));
    const int64_t wanted = std::min<int64_t>(options_.most_threads, std::ssize(threads_) + more);
    while (share > 0.03 && std::ssize(threads_) < wanted && status_.ok()) AddThread();
  }
  judged_at_ = now;
  judged_after_ = taken_;
  lately_waited_ = {};
}

Loader::~Loader() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  for (std::jthread& thread : threads_) thread.request_stop();
  room_.notify_all();
}

void Loader::Extend(absl::FunctionRef<void()> change) {
  const std::scoped_lock lock(mutex_);
  change();
  room_.notify_all();
}

absl::StatusOr<std::span<const std::byte>> Loader::Next(const std::stop_token& stop) {
  ABSL_CHECK(!staged());
  ASSIGN_OR_RETURN(const Slot* slot, Peek(stop));
  ++taken_;
  return slot->microbatch.bytes;
}

absl::Status Loader::Deliver(int64_t count, ops::Address to, int64_t stride,
                             const std::stop_token& stop) {
  ABSL_CHECK(staged() && count <= options_.burst);
  if (count == 0) return absl::OkStatus();
  RETURN_IF_ERROR(KeepPace(count));
  deliveries_.clear();
  for (int64_t i = 0; i < count; ++i, ++taken_) {
    ASSIGN_OR_RETURN(const Slot* slot, Peek(stop));
    deliveries_.push_back({slot->microbatch, to + i * stride});
  }
  RETURN_IF_ERROR(ring_->Deliver(released_, deliveries_));
  const std::scoped_lock lock(mutex_);
  while (released_ < taken_) slots_[released_++ % slots_.size()] = {};
  room_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<ops::Lengths> Loader::PeekLengths(const std::stop_token& stop) {
  RETURN_IF_ERROR(staged() ? KeepPace(1) : absl::OkStatus());
  ASSIGN_OR_RETURN(const Slot* slot, Peek(stop));
  return slot->lengths;
}

// Otherwise a wait for the device would count as one for data, and would add threads.
absl::Status Loader::KeepPace(int64_t count) {
  const int64_t due = taken_ + count - 1 - staged_slots_ / 2;
  return due >= 0 ? ring_->AwaitDelivery(due) : absl::OkStatus();
}

absl::StatusOr<const Loader::Slot*> Loader::Peek(const std::stop_token& stop) {
  constexpr std::chrono::minutes kTimeout(10);
  std::unique_lock lock(mutex_);
  if (!staged()) {
    if (released_ < taken_) {
      Slot& used = slots_[released_++ % slots_.size()];
      used.ready = false;
      spare_.push_back(std::move(used.memory));
    }
    if (claimed_ - released_ <= std::ssize(spare_)) room_.notify_all();
  }
  const Duration waited_before = waited_;
  const Slot& slot = slots_[taken_ % slots_.size()];
  if (!slot.ready) {
    const Stopwatch wait({Activity::kDataWait, "wait for data"}, &waited_);
    if (!filled_.wait_for(lock, stop, kTimeout, [&] { return slot.ready; })) {
      if (stop.stop_requested()) return absl::AbortedError("the generation is over");
      return absl::DeadlineExceededError("reading one shard of the data took over 10 minutes");
    }
  }
  FollowNeed(waited_ - waited_before);
  RETURN_IF_ERROR(status_);
  RETURN_IF_ERROR(slot.status);
  // The consumer has made room for a batch's shards by the lengths of the first.
  if (std::exchange(batch_, slot.batch) != slot.batch) batch_lengths_ = slot.lengths;
  if (slot.lengths != batch_lengths_)
    return BadInput("data.feed: padded the shards of one batch to different lengths");
  return &slot;
}

void Loader::Produce(int thread, Sender* sender, const std::stop_token& stop) {
  const ops::FlushDenormals flush;
  const std::span<float> pinned = staged() ? sender->pinned() : std::span<float>();
  Scratch scratch;
  std::unique_lock lock(mutex_);
  while (true) {
    std::optional<ShardRequest> request;
    room_.wait(lock, [&] {
      if (!stopping_ && (staged() || !spare_.empty())) request = requests_();
      return stopping_ || request;
    });
    if (!request) return;
    const int64_t number = claimed_++;
    Slot& slot = slots_[number % slots_.size()];
    if (!staged()) {
      slot.memory = std::move(spare_.back());
      spare_.pop_back();
    }
    lock.unlock();
    {
      const Stopwatch load({.activity = Activity::kLoad,
                            .name = "load shard",
                            .track = "data thread",
                            .lane = thread,
                            .step = request->info.step,
                            .amount = request->places.size()});
      const absl::StatusOr<ops::HostMicrobatch> filled =
          collator_.FillPinned(*request, pinned, {slot.memory, scratch, stop});
      slot.batch = {request->info.step, request->info.batch_position};
      slot.status = filled.status();
      slot.microbatch = filled.value_or(ops::HostMicrobatch());
      if (filled.ok()) slot.lengths = ops::MicrobatchLayout::LengthsIn(filled->bytes);
    }
    lock.lock();
    if (staged()) {
      room_.wait(lock, [&] { return stopping_ || number < released_ + staged_slots_; });
      if (stopping_) return;
      lock.unlock();
      if (slot.status.ok()) slot.status = sender->Send(number, slot.microbatch.bytes, stop);
      lock.lock();
    }
    slot.ready = true;
    filled_.notify_one();
    // After a failure the device may still be reading the pinned memory.
    if (staged() && !slot.status.ok()) return;
  }
}

}  // namespace lockstep::data

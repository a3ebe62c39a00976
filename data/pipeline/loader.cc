#include "data/pipeline/loader.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/tracer.h"
#include "ops/core/host_backend.h"

namespace lockstep::data {
namespace {

int64_t SlotsFor(int64_t microbatch_bytes, const Loader::Options& options) {
  // Small microbatches get a longer ring, so that producers wake less often.
  const int64_t cheap = std::min<int64_t>(64, (4 << 20) / microbatch_bytes);
  return std::max(options.burst + options.threads + 1, cheap);
}

}  // namespace

int64_t Loader::BytesFor(const ops::MicrobatchLayout& microbatch, const Options& options) {
  // Each thread has an image and a spare one.
  return SlotsFor(microbatch.bytes(), options) * microbatch.bytes() +
         microbatch.bytes() / microbatch.shape.samples * 2 * options.threads;
}

Loader::Loader(const Collator& collator, Requests requests, const Options& options)
    : collator_(collator),
      options_(options),
      microbatch_bytes_(collator.LargestLayout(options.largest_shard).bytes()),
      requests_(std::move(requests)) {
  Options largest = options;
  largest.threads = std::max(options.threads, options.most_threads);
  slots_.resize(SlotsFor(microbatch_bytes_, largest));
  spare_.reserve(slots_.size());
  const std::scoped_lock lock(mutex_);
  for (int i = 0; i < options.threads; ++i) AddThread();
}

void Loader::AddThread() {
  Options now = options_;
  now.threads = static_cast<int>(threads_.size()) + 1;
  for (; bytes_ < SlotsFor(microbatch_bytes_, now) * microbatch_bytes_; bytes_ += microbatch_bytes_)
    spare_.emplace_back(microbatch_bytes_ / 4);
  threads_.emplace_back(
      [this, thread = now.threads - 1](const std::stop_token& stop) { Produce(thread, stop); });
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
    while (share > 0.03 && std::ssize(threads_) < wanted) AddThread();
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
  ASSIGN_OR_RETURN(const std::span<const std::byte> microbatch, Peek(stop));
  ++taken_;
  return microbatch;
}

absl::StatusOr<std::span<const std::byte>> Loader::Peek(const std::stop_token& stop) {
  constexpr std::chrono::minutes kTimeout(10);
  std::unique_lock lock(mutex_);
  if (released_ < taken_) {
    Slot& used = slots_[released_++ % slots_.size()];
    used.ready = false;
    spare_.push_back(std::move(used.memory));
  }
  if (claimed_ - released_ <= std::ssize(spare_)) room_.notify_all();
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
  RETURN_IF_ERROR(slot.status);
  return std::as_bytes(std::span(slot.memory)).first(slot.bytes);
}

void Loader::Produce(int thread, const std::stop_token& stop) {
  const ops::FlushDenormals flush;
  Scratch scratch;
  std::unique_lock lock(mutex_);
  while (true) {
    std::optional<ShardRequest> request;
    room_.wait(lock, [&] {
      if (!stopping_ && !spare_.empty()) request = requests_();
      return stopping_ || request;
    });
    if (!request) return;
    Slot& slot = slots_[claimed_++ % slots_.size()];
    slot.memory = std::move(spare_.back());
    spare_.pop_back();
    lock.unlock();
    {
      const Stopwatch load({.activity = Activity::kLoad,
                            .name = "load shard",
                            .track = "data thread",
                            .lane = thread,
                            .step = request->info.step,
                            .amount = request->places.size()});
      const absl::StatusOr<int64_t> bytes = collator_.Fill(*request, {slot.memory, scratch, stop});
      slot.status = bytes.status();
      slot.bytes = bytes.value_or(0);
    }
    lock.lock();
    slot.ready = true;
    filled_.notify_one();
  }
}

}  // namespace lockstep::data

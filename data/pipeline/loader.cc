#include "data/pipeline/loader.h"

#include <algorithm>
#include <chrono>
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
    : collator_(collator), requests_(std::move(requests)) {
  const int64_t bytes = collator.LargestLayout(options.largest_shard).bytes();
  slots_.resize(SlotsFor(bytes, options));
  bytes_ = bytes * std::ssize(slots_);
  for (Slot& slot : slots_) slot.memory.resize(bytes / 4);
  for (int i = 0; i < options.threads; ++i)
    threads_.emplace_back([this, i](const std::stop_token& stop) { Produce(i, stop); });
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
  if (released_ < taken_) slots_[released_++ % slots_.size()].ready = false;
  if (claimed_ - released_ <= std::ssize(slots_) / 2) room_.notify_all();
  const Slot& slot = slots_[taken_ % slots_.size()];
  if (!slot.ready) {
    const Stopwatch wait({Activity::kDataWait, "wait for data"}, &waited_);
    if (!filled_.wait_for(lock, stop, kTimeout, [&] { return slot.ready; })) {
      if (stop.stop_requested()) return absl::AbortedError("the generation is over");
      return absl::DeadlineExceededError("reading one shard of the data took over 10 minutes");
    }
  }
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
      if (!stopping_ && claimed_ - released_ < std::ssize(slots_)) request = requests_();
      return stopping_ || request;
    });
    if (!request) return;
    Slot& slot = slots_[claimed_++ % slots_.size()];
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

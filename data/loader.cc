#include "data/loader.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/tracer.h"
#include "ops/host_backend.h"

namespace lockstep::data {
namespace {

int64_t SlotsFor(int64_t packet_bytes, const Loader::Options& options) {
  // Small packets get a longer ring, so that producers wake less often.
  const int64_t cheap = std::min<int64_t>(64, (4 << 20) / packet_bytes);
  return std::max(options.burst + options.threads + 1, cheap);
}

}  // namespace

int64_t Loader::BytesFor(const ops::PacketLayout& packet, const Options& options) {
  // Each thread has an image and a spare one.
  return SlotsFor(packet.bytes(), options) * packet.bytes() +
         packet.sample_floats * 8 * options.threads;
}

Loader::Loader(const Packer& packer, Requests requests, const Options& options)
    : packer_(packer), requests_(std::move(requests)) {
  const int64_t bytes = packer.Layout(options.largest_shard).bytes();
  slots_.resize(SlotsFor(bytes, options));
  for (Slot& slot : slots_) slot.memory.resize(bytes / 4);
  for (int i = 0; i < options.threads; ++i) threads_.emplace_back([this, i] { Produce(i); });
}

Loader::~Loader() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  room_.notify_all();
}

void Loader::Extend(absl::FunctionRef<void()> change) {
  const std::scoped_lock lock(mutex_);
  change();
  room_.notify_all();
}

absl::StatusOr<std::span<const std::byte>> Loader::Next() {
  constexpr std::chrono::minutes kPatience(10);
  std::unique_lock lock(mutex_);
  if (released_ < taken_) slots_[released_++ % slots_.size()].ready = false;
  if (claimed_ - released_ <= std::ssize(slots_) / 2) room_.notify_all();
  const Slot& slot = slots_[taken_ % slots_.size()];
  if (!slot.ready) {
    const Stopwatch wait({Activity::kDataWait, "wait for data"}, &waited_);
    if (!filled_.wait_for(lock, kPatience, [&] { return slot.ready; })) {
      return absl::DeadlineExceededError("reading one shard of the data took over 10 minutes");
    }
  }
  ++taken_;
  RETURN_IF_ERROR(slot.status);
  return std::as_bytes(std::span(slot.memory)).first(slot.bytes);
}

void Loader::Produce(int thread) {
  const ops::FlushDenormals flush;
  Workbench bench;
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
    slot.bytes = packer_.Layout(request->places.size()).bytes();
    {
      const Stopwatch load({.activity = Activity::kLoad,
                            .name = "load shard",
                            .track = "data thread",
                            .lane = thread,
                            .step = request->info.step,
                            .amount = request->places.size()});
      slot.status = packer_.Fill(*request, slot.memory.data(), bench);
    }
    lock.lock();
    slot.ready = true;
    filled_.notify_one();
  }
}

}  // namespace lockstep::data

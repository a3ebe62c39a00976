#include "data/loader.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "base/random.h"
#include "ops/host_backend.h"

namespace lockstep::data {

Loader::Loader(const Dataset& dataset, const Transforms& transforms, Requests requests,
               const Options& options)
    : dataset_(dataset), transforms_(transforms), requests_(std::move(requests)) {
  const int64_t bytes =
      ops::PacketLayout{options.largest_shard, transforms.output_shape().floats()}.bytes();
  // Small packets get a longer ring, so that producers wake less often.
  const int64_t cheap = std::min<int64_t>(64, (4 << 20) / bytes);
  slots_.resize(std::max(options.burst + options.threads + 1, cheap));
  for (Slot& slot : slots_) slot.memory.resize(bytes / 4);
  for (int i = 0; i < options.threads; ++i) threads_.emplace_back([this] { Produce(); });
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
  if (!filled_.wait_for(lock, kPatience, [&] { return slot.ready; })) {
    return absl::DeadlineExceededError("reading one shard of the data took over 10 minutes");
  }
  ++taken_;
  RETURN_IF_ERROR(slot.status);
  return std::as_bytes(std::span(slot.memory)).first(slot.bytes);
}

void Loader::Produce() {
  const ops::FlushDenormals flush;
  Image image;
  Image spare;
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
    slot.status = Fill(*request, slot, image, spare);
    lock.lock();
    slot.ready = true;
    filled_.notify_one();
  }
}

absl::Status Loader::Fill(const ShardRequest& request, Slot& slot, Image& image,
                          Image& spare) const {
  using Layout = ops::PacketLayout;
  const Layout layout = {request.places.size(), transforms_.output_shape().floats()};
  slot.bytes = layout.bytes();
  auto* packet = reinterpret_cast<std::byte*>(slot.memory.data());
  std::memcpy(packet + Layout::kInfoOffset, &request.info, sizeof request.info);
  for (int64_t i = 0; i < layout.samples; ++i) {
    int64_t index = request.places.begin + i;
    if (request.shuffle_epoch) {
      index = Shuffled(index, dataset_.size(), request.info.seed, *request.shuffle_epoch);
    }
    const int32_t label = dataset_.Label(index);
    std::memcpy(packet + Layout::kLabelsOffset + i * 4, &label, 4);
    RETURN_IF_ERROR(dataset_.Read(index, image));
    transforms_.Apply(image, spare);
    std::ranges::copy(image.pixels,
                      &slot.memory[layout.images_offset() / 4 + i * layout.sample_floats]);
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data

#pragma once

#include <span>
#include <utility>
#include <vector>

#include "base/math.h"
#include "ops/core/backend.h"

// Host memory between a device and the network.

namespace lockstep::sync {

// Floats for peers to write to. Destroying it frees the memory but never the addresses, since a
// peer that was given up for dead may still finish a write.
class Inbox {
 public:
  Inbox() = default;
  Inbox(Inbox&& other) noexcept : floats_(std::exchange(other.floats_, {})) {}
  ~Inbox();

  // Growing loses the contents.
  absl::Status Reserve(int64_t floats);
  float* data() const { return floats_.data(); }
  std::span<float> part(Range range) const { return floats_.subspan(range.begin, range.size()); }

 private:
  std::span<float> floats_;
};

// Floats for a group to write to: an Inbox, or memory of the device that the group works on.
class ReceiveBuffer {
 public:
  explicit ReceiveBuffer(ops::Backend* device) : device_(device) {}

  // Growing loses the contents. No operation of the group may be under way.
  absl::Status Reserve(int64_t floats);
  float* data() const { return buffer_ ? buffer_->address().As<float>() : inbox_.data(); }

 private:
  ops::Backend* device_;
  Inbox inbox_;
  std::unique_ptr<ops::Buffer> buffer_;
  int64_t floats_ = 0;
};

// A worker's sums as the host can read and write them: themselves, or copies from a GPU.
class HostSums {
 public:
  void Reset(ops::Backend& backend, std::span<const ops::Address> sums, int64_t floats);
  // Makes this part of each readable.
  absl::Status Fetch(Range floats);

  size_t size() const { return views_.size(); }
  float* operator[](size_t index) const { return views_[index]; }
  std::span<float* const> all() const { return views_; }

 private:
  ops::Backend* backend_ = nullptr;
  std::span<const ops::Address> sums_;
  std::vector<std::vector<float>> copies_;
  std::vector<float*> views_;
};

}  // namespace lockstep::sync

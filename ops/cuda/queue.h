#pragma once

#include <array>
#include <chrono>
#include <span>

#include "ops/core/backend.h"
#include "ops/cuda/kernels/expand.h"
#include "ops/cuda/runtime.h"

namespace lockstep::ops::cuda {

// The one queue of a Backend. Any thread may call it, one at a time.
//
// Uploads collect in a pinned slot, which crosses the bus on a stream of its own while earlier
// steps still compute. One kernel then puts them in place and makes the copies that were asked for
// meanwhile. The host waits only to download, or when it is a whole ring of slots ahead. A loader's
// microbatches do not pass through this ring: see uploader.h.
class Queue {
 public:
  // For any work on the GPU.
  static constexpr std::chrono::minutes kTimeout{10};
  static absl::Status TimedOut();

  static absl::StatusOr<std::unique_ptr<Queue>> Create(int device);

  // Makes the device the calling thread's. This alone may overlap other calls.
  absl::Status Enter() const;

  absl::Status Zero(Address start, int64_t bytes);
  absl::Status Upload(std::span<const std::byte> from, Address to);
  absl::Status Copy(Address from, Address to, int64_t bytes);
  absl::Status Copy(const DeviceCopy& copy);
  absl::Status Launch(cudaGraphExec_t graph);
  absl::Status Download(Address from, std::span<std::byte> to);
  absl::Status Finish();
  // The event then stands for all that is in the queue now.
  absl::Status Mark(const Event& event);
  // Makes later work in another stream wait for all that is in the queue now.
  absl::Status MakeStreamWait(const Event& through, const Stream& follower);
  absl::Status Await(const Event& event);

 private:
  static constexpr int kSlots = 16;
  static constexpr int64_t kSlotBytes = 4 << 20;

  explicit Queue(int device) : device_(device) {}

  int64_t slot_start() const { return slot_ * kSlotBytes; }
  // Flushes unless `copy` can be made together with those that are waiting.
  absl::Status MakeRoomFor(const DeviceCopy& copy);
  absl::Status Flush();

  const int device_;
  Stream compute_;
  Stream transfer_;
  Event marker_;
  // The ring, and one more slot for downloads.
  PinnedMemory pinned_;
  DeviceMemory staged_;
  std::array<Event, kSlots> emptied_;
  int slot_ = 0;
  int64_t filled_ = 0;
  DeviceCopies copies_;
  // Once a wait has run out, later ones do not start.
  bool stuck_ = false;
};

}  // namespace lockstep::ops::cuda

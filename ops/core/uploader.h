#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>

#include "base/math.h"
#include "ops/core/backend.h"

namespace lockstep::ops {

// Says that one fp32 field of a microbatch travels as a byte for each element. In the field's place
// are 256 floats for each channel, and then the bytes. Element i is entry bytes[i] of the table of
// channel i % channels.
struct ByteCoding {
  int64_t table_bytes() const { return channels * 256 * 4; }
  // What the field takes on the bus, and in its final place.
  int64_t coded_bytes() const { return table_bytes() + RoundUp(elements, kAlignment); }
  int64_t plain_bytes() const { return RoundUp(4 * elements, kAlignment); }
  int64_t saved_bytes() const { return plain_bytes() - coded_bytes(); }

  // Of the field, in the microbatch.
  int64_t offset = 0;
  // Both are 0 if no field is coded.
  int64_t elements = 0;
  int64_t channels = 0;
};

// A microbatch on the host, as it crosses the bus.
struct HostMicrobatch {
  std::span<const std::byte> bytes;
  ByteCoding coding;
};

// Device memory in which microbatches wait for their turn. They are numbered from 0, and number i
// takes slot i % slots. Other threads send them while the back end's own thread computes or waits.
//
// All calls but Send are for the back end's thread. No Send may be running when it is destroyed.
class StagingRing {
 public:
  // One thread's way to the device.
  class Sender {
   public:
    virtual ~Sender() = default;
    // As large as a slot.
    virtual std::span<float> pinned() = 0;
    // Returns once the microbatch has arrived, and pinned() is free again. Deliver must have
    // returned for the slot's last microbatch. The bytes are the start of pinned(), unless they are
    // larger than that: then they stay where they are, and Deliver uploads them.
    virtual absl::Status Send(int64_t number, std::span<const std::byte> bytes,
                              const std::stop_token& stop) = 0;
  };

  struct Delivery {
    HostMicrobatch microbatch;
    Address to;
  };

  virtual ~StagingRing() = default;

  // It lasts as long as the ring.
  virtual absl::StatusOr<Sender*> AddSender() = 0;
  // Has the back end's queue put the microbatches from number `first` on in place, as floats. They
  // must have been sent. It does not wait for the device.
  virtual absl::Status Deliver(int64_t first, std::span<const Delivery> deliveries) = 0;
  // Waits until the device has made that delivery, which must be the latest from its slot.
  virtual absl::Status AwaitDelivery(int64_t number) = 0;
};

// A device's way in for microbatches, beside its queue.
class Uploader {
 public:
  virtual ~Uploader() = default;

  virtual absl::StatusOr<std::unique_ptr<StagingRing>> NewRing(int64_t slots,
                                                               int64_t slot_bytes) = 0;
};

}  // namespace lockstep::ops

#include "ops/cuda/uploader.h"

#include <algorithm>
#include <list>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"

namespace lockstep::ops::cuda {
namespace {

// Many threads may wait for most of a step, so they ask ever less often.
absl::Status AwaitInBackground(const Event& event, const std::stop_token& stop) {
  constexpr std::chrono::microseconds kBusy(30);
  constexpr std::chrono::milliseconds kLongestSleep(1);
  const Instant start = Now();
  while (!stop.stop_requested()) {
    const cudaError_t state = cudaEventQuery(event.get());
    if (state != cudaErrorNotReady) return Check(state, "uploading a microbatch");
    const Duration waited = Now() - start;
    if (waited > Queue::kTimeout) return Queue::TimedOut();
    if (waited > kBusy) std::this_thread::sleep_for(std::min<Duration>(waited / 8, kLongestSleep));
  }
  return absl::AbortedError("the generation is over");
}

class CudaStagingRing : public StagingRing {
 public:
  CudaStagingRing(Queue& queue, int64_t slot_bytes) : queue_(queue), slot_bytes_(slot_bytes) {}
  CudaStagingRing(const CudaStagingRing&) = delete;

  // A sender that was stopped may have left a copy under way. Freeing its memory would wait for a
  // stuck GPU with no deadline.
  ~CudaStagingRing() override {
    absl::Status status = queue_.Finish();
    for (const PinnedSender& sender : senders_) status.Update(queue_.Await(sender.arrived));
    if (status.ok()) return;
    std::ignore = memory_.release();
    for (PinnedSender& sender : senders_) std::ignore = sender.memory.release();
  }

  absl::Status Open(int64_t slots) {
    RETURN_IF_ERROR(queue_.Enter());
    ASSIGN_OR_RETURN(transfer_, NewStream());
    ASSIGN_OR_RETURN(memory_, NewDeviceMemory(slots * slot_bytes_));
    slots_.resize(slots);
    for (Slot& slot : slots_) {
      ASSIGN_OR_RETURN(slot.event, NewEvent());
      slot.emptied = &slot.event;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Sender*> AddSender() override {
    RETURN_IF_ERROR(queue_.Enter());
    ASSIGN_OR_RETURN(PinnedMemory memory, NewPinnedMemory(slot_bytes_));
    ASSIGN_OR_RETURN(Event arrived, NewEvent());
    return &senders_.emplace_back(*this, std::move(memory), std::move(arrived));
  }

  absl::Status Deliver(int64_t first, std::span<const Delivery> deliveries) override {
    const Event& emptied = SlotOf(first + std::ssize(deliveries) - 1).event;
    for (int64_t number = first; const auto& [microbatch, to] : deliveries) {
      RETURN_IF_ERROR(std::ssize(microbatch.bytes) > slot_bytes_
                          ? queue_.Upload(microbatch.bytes, to)
                          : queue_.Copy(CopyOf(microbatch, PlaceOf(number), to)));
      SlotOf(number++).emptied = &emptied;
    }
    return queue_.Mark(emptied);
  }

  absl::Status AwaitDelivery(int64_t number) override {
    RETURN_IF_ERROR(queue_.Enter());
    return queue_.Await(*SlotOf(number).emptied);
  }

 private:
  struct Slot {
    Event event;
    // The event of the last slot that was delivered with this one. That is not marked again before
    // this slot has been filled and delivered again.
    const Event* emptied = nullptr;
  };

  struct PinnedSender : Sender {
    PinnedSender(CudaStagingRing& ring, PinnedMemory memory, Event arrived)
        : ring(ring), memory(std::move(memory)), arrived(std::move(arrived)) {}

    std::span<float> pinned() override {
      return {reinterpret_cast<float*>(memory.get()), static_cast<size_t>(ring.slot_bytes_ / 4)};
    }

    absl::Status Send(int64_t number, std::span<const std::byte> bytes,
                      const std::stop_token& stop) override {
      if (std::ssize(bytes) > ring.slot_bytes_) return absl::OkStatus();
      RETURN_IF_ERROR(ring.queue_.Enter());
      RETURN_IF_ERROR(AwaitInBackground(*ring.SlotOf(number).emptied, stop));
      RETURN_IF_ERROR(Check(cudaMemcpyAsync(ring.PlaceOf(number), bytes.data(), bytes.size(),
                                            cudaMemcpyHostToDevice, ring.transfer_.get()),
                            "uploading a microbatch"));
      RETURN_IF_ERROR(
          Check(cudaEventRecord(arrived.get(), ring.transfer_.get()), "marking a stream"));
      return AwaitInBackground(arrived, stop);
    }

    CudaStagingRing& ring;
    PinnedMemory memory;
    Event arrived;
  };

  static DeviceCopy CopyOf(const HostMicrobatch& microbatch, const char* from, Address to) {
    const ByteCoding& coding = microbatch.coding;
    const int64_t bytes = std::ssize(microbatch.bytes);
    if (coding.elements == 0) return {from, to.As<char>(), bytes};
    return {.from = from,
            .to = to.As<char>(),
            .bytes = coding.offset,
            .elements = static_cast<int>(coding.elements),
            .channels = static_cast<int>(coding.channels),
            .tail_from = coding.offset + coding.coded_bytes(),
            .tail_to = coding.offset + coding.plain_bytes(),
            .tail_bytes = bytes - coding.offset - coding.coded_bytes()};
  }

  Slot& SlotOf(int64_t number) { return slots_[number % std::ssize(slots_)]; }
  char* PlaceOf(int64_t number) const {
    return memory_.get() + number % std::ssize(slots_) * slot_bytes_;
  }

  Queue& queue_;
  const int64_t slot_bytes_;
  Stream transfer_;
  DeviceMemory memory_;
  std::vector<Slot> slots_;
  std::list<PinnedSender> senders_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StagingRing>> CudaUploader::NewRing(int64_t slots,
                                                                   int64_t slot_bytes) {
  auto ring = std::make_unique<CudaStagingRing>(queue_, RoundUp(slot_bytes, kAlignment));
  RETURN_IF_ERROR(ring->Open(slots));
  return ring;
}

}  // namespace lockstep::ops::cuda

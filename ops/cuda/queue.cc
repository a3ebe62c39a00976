#include "ops/cuda/queue.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/clock.h"

namespace lockstep::ops::cuda {
namespace {

bool Overlap(const char* a, int64_t a_bytes, const char* b, int64_t b_bytes) {
  return std::less()(a, b + b_bytes) && std::less()(b, a + a_bytes);
}

bool Conflict(const DeviceCopy& a, const DeviceCopy& b) {
  const auto read = [](const DeviceCopy& copy) { return copy.tail_from + copy.tail_bytes; };
  const auto written = [](const DeviceCopy& copy) { return copy.tail_to + copy.tail_bytes; };
  return Overlap(a.to, written(a), b.to, written(b)) ||
         Overlap(a.to, written(a), b.from, read(b)) || Overlap(a.from, read(a), b.to, written(b));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Queue>> Queue::Create(int device) {
  std::unique_ptr<Queue> queue(new Queue(device));
  RETURN_IF_ERROR(queue->Enter());
  ASSIGN_OR_RETURN(queue->compute_, NewStream());
  ASSIGN_OR_RETURN(queue->transfer_, NewStream());
  ASSIGN_OR_RETURN(queue->marker_, NewEvent());
  ASSIGN_OR_RETURN(queue->pinned_, NewPinnedMemory((kSlots + 1) * kSlotBytes));
  ASSIGN_OR_RETURN(queue->staged_, NewDeviceMemory(kSlots * kSlotBytes));
  for (Event& event : queue->emptied_) {
    ASSIGN_OR_RETURN(event, NewEvent());
  }
  return queue;
}

absl::Status Queue::Enter() const { return Check(cudaSetDevice(device_), "opening the GPU"); }

absl::Status Queue::Zero(Address start, int64_t bytes) {
  RETURN_IF_ERROR(Flush());
  return Check(cudaMemsetAsync(start.As<char>(), 0, bytes, compute_.get()), "clearing memory");
}

absl::Status Queue::Upload(std::span<const std::byte> from, Address to) {
  for (int64_t done = 0; done < std::ssize(from); done += kSlotBytes) {
    const int64_t bytes = std::min(kSlotBytes, std::ssize(from) - done);
    const auto copy = [&] {
      return DeviceCopy{staged_.get() + slot_start() + filled_, to.As<char>() + done, bytes};
    };
    RETURN_IF_ERROR(filled_ + bytes > kSlotBytes ? Flush() : MakeRoomFor(copy()));
    if (filled_ == 0) {
      RETURN_IF_ERROR(Await(emptied_[slot_]));
    }
    std::memcpy(pinned_.get() + slot_start() + filled_, from.data() + done, bytes);
    copies_.list[copies_.count++] = copy();
    filled_ += RoundUp(bytes, kAlignment);
  }
  return absl::OkStatus();
}

absl::Status Queue::Copy(Address from, Address to, int64_t bytes) {
  return Copy({from.As<char>(), to.As<char>(), bytes});
}

absl::Status Queue::Copy(const DeviceCopy& copy) {
  RETURN_IF_ERROR(MakeRoomFor(copy));
  copies_.list[copies_.count++] = copy;
  return absl::OkStatus();
}

absl::Status Queue::Launch(cudaGraphExec_t graph) {
  RETURN_IF_ERROR(Flush());
  return Check(cudaGraphLaunch(graph, compute_.get()), "launching a graph");
}

absl::Status Queue::Download(Address from, std::span<std::byte> to) {
  if (to.empty()) return Finish();
  RETURN_IF_ERROR(Flush());
  char* receive_buffer = pinned_.get() + kSlots * kSlotBytes;
  for (int64_t done = 0; done < std::ssize(to); done += kSlotBytes) {
    const int64_t bytes = std::min(kSlotBytes, std::ssize(to) - done);
    RETURN_IF_ERROR(Check(cudaMemcpyAsync(receive_buffer, from.As<char>() + done, bytes,
                                          cudaMemcpyDeviceToHost, compute_.get()),
                          "downloading"));
    RETURN_IF_ERROR(Finish());
    std::memcpy(to.data() + done, receive_buffer, bytes);
  }
  return absl::OkStatus();
}

absl::Status Queue::Finish() {
  RETURN_IF_ERROR(Mark(marker_));
  return Await(marker_);
}

absl::Status Queue::Mark(const Event& event) {
  RETURN_IF_ERROR(Flush());
  return Check(cudaEventRecord(event.get(), compute_.get()), "marking a stream");
}

absl::Status Queue::MakeStreamWait(const Event& through, const Stream& follower) {
  RETURN_IF_ERROR(Flush());
  return Follow(compute_, through, follower);
}

absl::Status Queue::MakeRoomFor(const DeviceCopy& copy) {
  const auto conflicts = [&](const DeviceCopy& waiting) { return Conflict(copy, waiting); };
  const bool fits = copies_.count < DeviceCopies::kCapacity &&
                    std::none_of(copies_.list, copies_.list + copies_.count, conflicts);
  return fits ? absl::OkStatus() : Flush();
}

absl::Status Queue::Flush() {
  RETURN_IF_ERROR(Enter());
  if (copies_.count == 0) return absl::OkStatus();
  if (filled_ > 0) {
    RETURN_IF_ERROR(
        Check(cudaMemcpyAsync(staged_.get() + slot_start(), pinned_.get() + slot_start(), filled_,
                              cudaMemcpyHostToDevice, transfer_.get()),
              "uploading"));
    RETURN_IF_ERROR(Follow(transfer_, marker_, compute_));
  }
  RETURN_IF_ERROR(Check(StartCopies(copies_, compute_.get()), "copying"));
  copies_.count = 0;
  if (filled_ == 0) return absl::OkStatus();
  const Event& emptied = emptied_[slot_];
  slot_ = (slot_ + 1) % kSlots;
  filled_ = 0;
  return Check(cudaEventRecord(emptied.get(), compute_.get()), "marking a stream");
}

// CUDA's own waits have no deadline, so this polls: busily while a small step might end.
absl::Status Queue::Await(const Event& event) {
  constexpr std::chrono::milliseconds kBusy(2);
  const Instant start = Now();
  while (!stuck_) {
    const cudaError_t state = cudaEventQuery(event.get());
    if (state != cudaErrorNotReady) return Check(state, "running queued work");
    const Duration waited = Now() - start;
    if (waited > kBusy) std::this_thread::sleep_for(std::chrono::microseconds(100));
    stuck_ = waited > kTimeout;
  }
  return TimedOut();
}

absl::Status Queue::TimedOut() {
  return absl::DeadlineExceededError("the GPU did not finish its work within 10 minutes");
}

}  // namespace lockstep::ops::cuda

#include "ops/cuda/runtime.h"

#include "base/text.h"

namespace lockstep::ops::cuda {

absl::Status Check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return absl::OkStatus();
  // Otherwise a library would take it for the result of its own next launch.
  cudaGetLastError();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("CUDA failed while ", doing, ": ", cudaGetErrorString(error))};
}

absl::StatusOr<Stream> NewStream(bool urgent) {
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(
      Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? -1 : 0),
            "creating a stream"));
  return Stream(stream);
}

absl::StatusOr<Event> NewEvent() {
  cudaEvent_t event = nullptr;
  RETURN_IF_ERROR(
      Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event"));
  return Event(event);
}

absl::StatusOr<DeviceMemory> NewDeviceMemory(int64_t bytes) {
  void* memory = nullptr;
  RETURN_IF_ERROR(Check(cudaMalloc(&memory, bytes), "allocating " + FormatBytes(bytes)));
  return DeviceMemory(static_cast<char*>(memory));
}

absl::StatusOr<PinnedMemory> NewPinnedMemory(int64_t bytes) {
  void* memory = nullptr;
  RETURN_IF_ERROR(Check(cudaMallocHost(&memory, bytes), "pinning " + FormatBytes(bytes)));
  return PinnedMemory(static_cast<char*>(memory));
}

absl::Status Follow(const Stream& leader, const Event& through, const Stream& follower) {
  RETURN_IF_ERROR(Check(cudaEventRecord(through.get(), leader.get()), "marking a stream"));
  return Check(cudaStreamWaitEvent(follower.get(), through.get()), "ordering two streams");
}

}  // namespace lockstep::ops::cuda

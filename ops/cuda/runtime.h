#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "base/status.h"

namespace lockstep::ops::cuda {

absl::Status Check(cudaError_t error, std::string_view doing);

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

// Owns a handle of CUDA or of one of its libraries.
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using DeviceMemory = Owned<char*, cudaFree>;
using PinnedMemory = Owned<char*, cudaFreeHost>;

// An urgent stream's kernels get multiprocessors before those of the others.
absl::StatusOr<Stream> NewStream(bool urgent = false);
absl::StatusOr<Event> NewEvent();
absl::StatusOr<DeviceMemory> NewDeviceMemory(int64_t bytes);
absl::StatusOr<PinnedMemory> NewPinnedMemory(int64_t bytes);

// Makes later work in `follower` wait for what is now in `leader`. The host does not wait.
absl::Status Follow(const Stream& leader, const Event& through, const Stream& follower);

}  // namespace lockstep::ops::cuda

#pragma once

#include <malloc.h>

#include <algorithm>
#include <cstddef>
#include <span>

#include "base/status.h"

// A run of bytes of known length, as messages with a `chunk` field. No size of tensor or model
// meets gRPC's limit on a message, and copying overlaps with sending.

namespace lockstep::rpc {

inline constexpr int64_t kChunkBytes = 512 << 10;

// gRPC allocates and frees a buffer for every chunk. Left alone, glibc returns each to the kernel
// and faults it in again, which costs a fifth of a step. Call this before any thread starts.
inline void KeepChunkBuffers() {
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

// fill(offset, bytes) writes the next chunk, and write(message) sends it.
template <class Message, class Fill, class Write>
absl::Status SendChunks(int64_t total, Message& message, const Fill& fill, const Write& write) {
  for (int64_t offset = 0; offset < total; offset += kChunkBytes) {
    message.mutable_chunk()->resize(std::min(kChunkBytes, total - offset));
    RETURN_IF_ERROR(fill(offset, std::as_writable_bytes(std::span(*message.mutable_chunk()))));
    RETURN_IF_ERROR(write(message));
  }
  return absl::OkStatus();
}

// read(message) receives the next chunk, and take(offset, bytes) uses it.
template <class Message, class Read, class Take>
absl::Status ReceiveChunks(int64_t total, Message& message, const Read& read, const Take& take) {
  for (int64_t offset = 0; offset < total; offset += std::ssize(message.chunk())) {
    RETURN_IF_ERROR(read(message));
    if (message.chunk().empty() || std::ssize(message.chunk()) > total - offset) {
      return BadInput("a chunk of ", message.chunk().size(), " bytes came where ", total - offset,
                      " were still due");
    }
    RETURN_IF_ERROR(take(offset, std::as_bytes(std::span(message.chunk()))));
  }
  return absl::OkStatus();
}

// A chunk of a run of floats.
inline std::span<float> AsFloats(std::span<std::byte> chunk) {
  return {reinterpret_cast<float*>(chunk.data()), chunk.size() / 4};
}

inline std::span<const float> AsFloats(std::span<const std::byte> chunk) {
  return {reinterpret_cast<const float*>(chunk.data()), chunk.size() / 4};
}

// A `fill` that reads from host memory, and a `take` that writes to it.
inline auto FromMemory(std::span<const std::byte> memory) {
  return [memory](int64_t offset, std::span<std::byte> chunk) {
    std::ranges::copy(memory.subspan(offset, chunk.size()), chunk.begin());
    return absl::OkStatus();
  };
}

inline auto IntoMemory(std::span<std::byte> memory) {
  return [memory](int64_t offset, std::span<const std::byte> chunk) {
    std::ranges::copy(chunk, memory.begin() + offset);
    return absl::OkStatus();
  };
}

}  // namespace lockstep::rpc

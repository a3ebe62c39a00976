#pragma once

#include <malloc.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <absl/strings/cord.h>

#include "base/status.h"

// A run of bytes of known length, as messages with a `chunk` field. No size of tensor or model
// meets gRPC's limit on a message, and copying overlaps with sending. A field that is a Cord shares
// its bytes with gRPC, which saves a copy at each end.

namespace lockstep::rpc {

inline constexpr int64_t kChunkBytes = 512 << 10;

// gRPC allocates and frees a buffer for every chunk. Left alone, glibc returns each to the kernel
// and faults it in again, which costs a fifth of a step. Call this before any thread starts.
inline void KeepChunkBuffers() {
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

// A `take` that writes to host memory.
struct IntoMemory {
  absl::Status operator()(int64_t offset, std::span<const std::byte> chunk) const {
    std::ranges::copy(chunk, memory.begin() + offset);
    return absl::OkStatus();
  }

  std::span<std::byte> memory;
};

template <class Take>
absl::Status TakeChunk(std::string_view chunk, int64_t offset, const Take& take) {
  return take(offset, std::as_bytes(std::span(chunk)));
}

template <class Take>
absl::Status TakeChunk(const absl::Cord& chunk, int64_t offset, const Take& take) {
  if constexpr (std::is_same_v<Take, IntoMemory>) {
    for (const std::string_view piece : chunk.Chunks()) {
      RETURN_IF_ERROR(TakeChunk(piece, std::exchange(offset, offset + std::ssize(piece)), take));
    }
    return absl::OkStatus();
  } else {
    // The others need it whole, and aligned.
    return TakeChunk(std::string(chunk), offset, take);
  }
}

template <class Message, class Fill>
absl::Status FillChunk(Message& message, int64_t offset, size_t size, const Fill& fill) {
  if constexpr (requires { message.mutable_chunk()->resize(size); }) {
    message.mutable_chunk()->resize(size);
    return fill(offset, std::as_writable_bytes(std::span(*message.mutable_chunk())));
  } else {
    // gRPC may hold on to it after the write.
    auto bytes = std::make_unique_for_overwrite<char[]>(size);
    const std::span chunk(bytes.get(), size);
    message.set_chunk(
        absl::MakeCordFromExternal({chunk.data(), size}, [owner = std::move(bytes)] {}));
    return fill(offset, std::as_writable_bytes(chunk));
  }
}

// fill(offset, bytes) writes the next chunk, and write(message) sends it.
template <class Message, class Fill, class Write>
absl::Status SendChunks(int64_t total, Message& message, const Fill& fill, const Write& write) {
  for (int64_t offset = 0; offset < total; offset += kChunkBytes) {
    RETURN_IF_ERROR(FillChunk(message, offset, std::min(kChunkBytes, total - offset), fill));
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
    RETURN_IF_ERROR(TakeChunk(message.chunk(), offset, take));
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

// A `fill` that reads from host memory.
inline auto FromMemory(std::span<const std::byte> memory) {
  return [memory](int64_t offset, std::span<std::byte> chunk) {
    std::ranges::copy(memory.subspan(offset, chunk.size()), chunk.begin());
    return absl::OkStatus();
  };
}

}  // namespace lockstep::rpc

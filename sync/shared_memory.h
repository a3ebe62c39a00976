#pragma once

#include <cstdint>
#include <memory>

#include "base/file.h"
#include "ops/core/backend.h"

namespace lockstep::sync {

// Memory that other processes of this user on this machine can map too. It has no name in any
// folder, takes only the pages that are touched, and goes with the last process that maps it.
class SharedMemory {
 public:
  // What another process needs to find it. Each number is below 2^52.
  struct Handle {
    int64_t process;
    int64_t descriptor;
    int64_t token;
  };

  static absl::StatusOr<std::unique_ptr<SharedMemory>> Create(int64_t bytes);
  // Fails for a process on another machine or in another namespace.
  static absl::StatusOr<std::unique_ptr<SharedMemory>> Open(const Handle& handle);

  SharedMemory(const SharedMemory&) = delete;
  ~SharedMemory();

  ops::Address address() const { return ops::Address(start_); }
  const Handle& handle() const { return handle_; }

 private:
  SharedMemory() = default;
  static absl::StatusOr<std::unique_ptr<SharedMemory>> Map(Descriptor file, const Handle& handle);

  Descriptor file_;
  Handle handle_{};
  void* start_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace lockstep::sync

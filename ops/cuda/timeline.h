#pragma once

#include <vector>

#include "ops/core/backend.h"
#include "ops/cuda/runtime.h"

namespace lockstep::ops::cuda {

// Times launches between CUDA events, and names them in NVTX ranges for Nsight.
class Timeline {
 public:
  // The stream must be idle, so that its first event marks the present.
  absl::Status Start(cudaStream_t stream);
  // Around one launch of a kernel for some branches.
  absl::Status Open(const Kernel& kernel, int branches, int stream_index, cudaStream_t stream);
  absl::Status Close(cudaStream_t stream);
  // Returns an event that follows all of the stream's work.
  absl::StatusOr<const Event*> Mark(cudaStream_t stream);
  // Once every event has happened.
  absl::Status AddTo(Tracer& tracer) const;

 private:
  struct Entry {
    const Kernel* kernel;
    int branches;
    int stream_index;
    // The next one ends it.
    size_t event;
  };

  Instant start_;
  // Kept from one start to the next.
  std::vector<Event> events_;
  size_t used_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace lockstep::ops::cuda

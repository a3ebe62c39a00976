#pragma once

#include "ops/core/uploader.h"
#include "ops/cuda/queue.h"

namespace lockstep::ops::cuda {

// Each sender waits on the host, for its slot and then for its copy. So no stream ever waits for
// another, and a wave of microbatches costs the queue one kernel and one event.
class CudaUploader : public Uploader {
 public:
  explicit CudaUploader(Queue& queue) : queue_(queue) {}

  absl::StatusOr<std::unique_ptr<StagingRing>> NewRing(int64_t slots, int64_t slot_bytes) override;

 private:
  Queue& queue_;
};

}  // namespace lockstep::ops::cuda

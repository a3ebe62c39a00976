#pragma once

#include <vector>

#include "ops/core/backend.h"
#include "ops/cuda/kernel.h"
#include "ops/cuda/queue.h"
#include "ops/cuda/timeline.h"

namespace lockstep::ops::cuda {

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// Turns programs into CUDA graphs.
//
// Branches that run the same kernels form a batched launch, and each kernel is launched once for
// all of them. A usual step is thus one chain of kernels, which is the cheapest graph to launch.
// Several batched launches, such as a short last shard or branches that call a library, run side by
// side.
class GraphRecorder {
 public:
  // 90 for sm_90.
  explicit GraphRecorder(int capability) : capability_(capability) {}

  absl::StatusOr<Graph> Record(const Program& program);
  // Launches the same kernels one by one, after all that is in the queue, and waits for them.
  absl::Status Trace(const Program& program, Queue& queue, Tracer& tracer);

 private:
  // A stream that is only ever captured or traced.
  struct CaptureStream {
    Stream stream;
    Event event;
    Libraries libraries;
    bool after_custom_kernel = false;
  };

  using BatchedLaunch = std::vector<const Branch*>;

  static std::vector<BatchedLaunch> BatchLaunches(const Stage& stage);
  absl::Status OpenStreams();
  absl::Status Capture(const Stage& stage);
  absl::Status Capture(const BatchedLaunch& batched, CaptureStream& capture_stream);

  int capability_;
  std::vector<CaptureStream> streams_;
  Timeline timeline_;
  bool tracing_ = false;
};

}  // namespace lockstep::ops::cuda

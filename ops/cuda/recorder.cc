#include "ops/cuda/recorder.h"

#include <algorithm>
#include <utility>

namespace lockstep::ops::cuda {
namespace {

const DeviceKernel& KernelOf(const Launch& launch) {
  return *static_cast<const DeviceKernel*>(launch.kernel);
}

Pointers PointersOf(const Operands& operands) {
  Pointers pointers = {.workspace = operands.workspace.As<float>()};
  for (size_t i = 0; i < std::size(pointers.input); ++i) pointers.input[i] = operands.input(i);
  for (size_t i = 0; i < std::size(pointers.output); ++i) pointers.output[i] = operands.output(i);
  return pointers;
}

// Whether the next launch is a ReluGrad that only overwrites this one's output, which can then be
// masked as it is written. That changes no bit.
bool AbsorbsNext(const Branch& branch, size_t index) {
  if (index + 1 == branch.size()) return false;
  const DeviceKernel& kernel = KernelOf(branch[index]);
  const DeviceKernel& next = KernelOf(branch[index + 1]);
  const Address result = branch[index].operands.outputs[0];
  const Operands& operands = branch[index + 1].operands;
  return kernel.honours_mask && next.is_relu_grad && kernel.elements == next.elements &&
         operands.inputs[0] == result && operands.outputs[0] == result &&
         operands.inputs[1] != result;
}

bool CanShareLaunches(const Branch& a, const Branch& b) {
  return std::ranges::equal(a, b, [](const Launch& one, const Launch& other) {
    return one.kernel == other.kernel && !KernelOf(one).calls_library;
  });
}

}  // namespace

std::vector<GraphRecorder::BatchedLaunch> GraphRecorder::BatchLaunches(const Stage& stage) {
  std::vector<BatchedLaunch> batched_launches;
  for (const Branch& branch : stage) {
    const bool joins = !batched_launches.empty() && batched_launches.back().size() < kMaxBranches &&
                       CanShareLaunches(*batched_launches.back()[0], branch);
    if (!joins) batched_launches.emplace_back();
    batched_launches.back().push_back(&branch);
  }
  return batched_launches;
}

absl::StatusOr<Graph> GraphRecorder::Record(const Program& program) {
  RETURN_IF_ERROR(OpenStreams());
  cudaStream_t origin = streams_[0].stream.get();
  streams_[0].after_custom_kernel = false;
  // Relaxed, because a library allocates for itself when it is first used on a stream.
  RETURN_IF_ERROR(Check(cudaStreamBeginCapture(origin, cudaStreamCaptureModeRelaxed), "recording"));
  absl::Status status;
  for (const Stage& stage : program) {
    if (status.ok()) status = Capture(stage);
  }
  cudaGraph_t captured = nullptr;
  status.Update(Check(cudaStreamEndCapture(origin, &captured), "recording"));
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(captured);
  RETURN_IF_ERROR(status);
  cudaGraphExec_t graph = nullptr;
  RETURN_IF_ERROR(Check(cudaGraphInstantiate(&graph, captured), "preparing a graph"));
  return Graph(graph);
}

absl::Status GraphRecorder::Trace(const Program& program, Queue& queue, Tracer& tracer) {
  RETURN_IF_ERROR(queue.Finish());
  cudaStream_t origin = streams_[0].stream.get();
  absl::Status status = timeline_.Start(origin);
  tracing_ = true;
  for (const Stage& stage : program) {
    if (status.ok()) status = Capture(stage);
  }
  tracing_ = false;
  RETURN_IF_ERROR(status);
  ASSIGN_OR_RETURN(const Event* end, timeline_.Mark(origin));
  RETURN_IF_ERROR(queue.Await(*end));
  return timeline_.AddTo(tracer);
}

absl::Status GraphRecorder::OpenStreams() {
  // On these, cuBLASLt's products can be wrong when they run at once, before CUDA 13.2.
  const size_t streams = capability_ / 10 == 10 || capability_ / 10 == 11 ? 1 : 8;
  while (streams_.size() < streams) {
    CaptureStream capture_stream;
    ASSIGN_OR_RETURN(capture_stream.stream, NewStream());
    ASSIGN_OR_RETURN(capture_stream.event, NewEvent());
    streams_.push_back(std::move(capture_stream));
  }
  return absl::OkStatus();
}

absl::Status GraphRecorder::Capture(const Stage& stage) {
  const std::vector<BatchedLaunch> batched_launches = BatchLaunches(stage);
  const size_t used = std::min(batched_launches.size(), streams_.size());
  CaptureStream& origin = streams_[0];
  for (size_t i = 1; i < used; ++i) {
    RETURN_IF_ERROR(Follow(origin.stream, origin.event, streams_[i].stream));
    streams_[i].after_custom_kernel = false;
  }
  for (size_t i = 0; i < batched_launches.size(); ++i)
    RETURN_IF_ERROR(Capture(batched_launches[i], streams_[i % used]));
  for (size_t i = 1; i < used; ++i) {
    RETURN_IF_ERROR(Follow(streams_[i].stream, streams_[i].event, origin.stream));
    origin.after_custom_kernel = false;
  }
  return absl::OkStatus();
}

absl::Status GraphRecorder::Capture(const BatchedLaunch& batched, CaptureStream& capture_stream) {
  LaunchContext context = {.stream = capture_stream.stream.get(),
                           .count = static_cast<int>(batched.size()),
                           .can_overlap = capability_ >= 90,
                           .after_custom_kernel = capture_stream.after_custom_kernel};
  for (size_t i = 0; i < batched[0]->size(); ++i) {
    const bool absorbs =
        std::ranges::all_of(batched, [&](const Branch* branch) { return AbsorbsNext(*branch, i); });
    for (int member = 0; member < context.count; ++member) {
      const Branch& branch = *batched[member];
      context.branches.at[member] = PointersOf(branch[i].operands);
      if (absorbs) context.branches.at[member].mask = branch[i + 1].operands.input(1);
    }
    const DeviceKernel& kernel = KernelOf((*batched[0])[i]);
    if (tracing_) {
      // A kernel that began under the one before it could not be timed alone.
      context.after_custom_kernel = false;
      const auto number = static_cast<int>(&capture_stream - streams_.data());
      RETURN_IF_ERROR(timeline_.Open(kernel, context.count, number, context.stream));
    }
    RETURN_IF_ERROR(kernel.start(context, capture_stream.libraries));
    if (tracing_) {
      RETURN_IF_ERROR(timeline_.Close(context.stream));
    }
    if (absorbs) ++i;
  }
  capture_stream.after_custom_kernel = context.after_custom_kernel;
  return absl::OkStatus();
}

}  // namespace lockstep::ops::cuda

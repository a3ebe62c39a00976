#include "ops/cuda/timeline.h"

// Some packagings of the toolkit leave it out.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
static void nvtxRangePushA(const char* /*name*/) {}
static void nvtxRangePop() {}
#endif

namespace lockstep::ops::cuda {

absl::StatusOr<const Event*> Timeline::Mark(cudaStream_t stream) {
  if (used_ == events_.size()) {
    cudaEvent_t event = nullptr;
    RETURN_IF_ERROR(Check(cudaEventCreate(&event), "creating an event"));
    events_.emplace_back(event);
  }
  const Event& event = events_[used_++];
  RETURN_IF_ERROR(Check(cudaEventRecord(event.get(), stream), "marking a stream"));
  return &event;
}

absl::Status Timeline::Start(cudaStream_t stream) {
  used_ = 0;
  entries_.clear();
  start_ = Now();
  return Mark(stream).status();
}

absl::Status Timeline::Open(const Kernel& kernel, int branches, int stream_index,
                            cudaStream_t stream) {
  const Span label = kernel.SpanOf("", 0, {}, {});
  nvtxRangePushA(absl::StrCat(label.name, " ", label.layer).c_str());
  entries_.push_back({&kernel, branches, stream_index, used_});
  return Mark(stream).status();
}

absl::Status Timeline::Close(cudaStream_t stream) {
  nvtxRangePop();
  return Mark(stream).status();
}

absl::Status Timeline::AddTo(Tracer& tracer) const {
  const auto time_of = [&](size_t event) -> absl::StatusOr<Instant> {
    float milliseconds = 0;
    RETURN_IF_ERROR(
        Check(cudaEventElapsedTime(&milliseconds, events_[0].get(), events_[event].get()),
              "timing a kernel"));
    return start_ + FromSeconds(milliseconds / 1e3);
  };
  for (const Entry& entry : entries_) {
    ASSIGN_OR_RETURN(const Instant begin, time_of(entry.event));
    ASSIGN_OR_RETURN(const Instant end, time_of(entry.event + 1));
    Span span = entry.kernel->SpanOf("GPU stream", entry.stream_index, begin, end);
    span.amount *= entry.branches;
    tracer.Add(span);
  }
  return absl::OkStatus();
}

}  // namespace lockstep::ops::cuda

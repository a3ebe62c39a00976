// The CUDA runtime: devices, memory, streams, events, capture and launches.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <ranges>
#include <set>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "ops/cuda/emulator/machine.h"
#include "ops/cuda/emulator/threads.h"

using namespace lockstep;            // NOLINT(google-build-using-namespace)
using namespace lockstep::emulator;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUgraph_st {
  Works works;
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  // With what was last in each before.
  std::map<cudaStream_t, Works> streams;
  int64_t number;
};

struct CUgraphExec_st {
  Works works;
};

struct CUstream_st {
  int device;
  // What the next work must follow.
  Works last;
  cudaGraph_t capture = nullptr;
};

struct CUevent_st {
  int device;
  bool timed;
  Works marks;
  // The number of the graph in whose capture it was last recorded, or 0.
  int64_t captured_in = 0;
  std::shared_ptr<Instant> time;
};

namespace {

constexpr cudaError_t kInvalid = cudaErrorInvalidValue;

std::map<int64_t, cudaGraph_t> captures;
int64_t captures_begun = 0;
std::map<std::pair<int, const void*>, size_t> shared_limits;

const Gpu& CurrentGpu() { return Gpus().at(CurrentDevice()); }

bool CaptureForbidsAllocating() {
  return std::ranges::any_of(captures, [](const auto& entry) {
    return entry.second->mode != cudaStreamCaptureModeRelaxed;
  });
}

cudaError_t Await(std::unique_lock<std::recursive_mutex>& lock, const Works& works) {
  for (const Instant deadline = Now() + std::chrono::seconds(60); !Advance(works);) {
    if (Now() > deadline) return Violation(cudaErrorLaunchTimeout, "a wait would never end");
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  }
  return cudaSuccess;
}

cudaError_t Take(void** start, size_t bytes, bool pinned) {
  const auto lock = Lock();
  if (CaptureForbidsAllocating())
    return Violation(cudaErrorStreamCaptureUnsupported, "allocating in a capture");
  *start = Allocate(static_cast<int64_t>(bytes), pinned);
  return *start != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

// Like CUDA's, it waits for the whole device.
cudaError_t GiveBack(void* start, bool pinned) {
  auto lock = Lock();
  if (const cudaError_t error = Await(lock, Unfinished())) return error;
  return Free(start, pinned) ? cudaSuccess : Violation(kInvalid, "freeing what was not allocated");
}

// Whether every one of a graph's works comes before the origin's next.
bool IsJoined(const CUgraph_st& graph) {
  std::set<std::shared_ptr<Work>> before(graph.origin->last.begin(), graph.origin->last.end());
  for (const auto& work : std::views::reverse(graph.works)) {
    if (!before.contains(work)) return false;
    before.insert(work->after.begin(), work->after.end());
  }
  return true;
}

}  // namespace

bool emulator::IsCapturing(cudaStream_t stream) { return stream->capture != nullptr; }

cudaError_t emulator::Enqueue(cudaStream_t stream, std::function<bool()> run) {
  const auto lock = Lock();
  if (stream == nullptr) return Violation(kInvalid, "the legacy stream holds all others up");
  if (stream->device != CurrentDevice()) return Violation(kInvalid, "the stream is another GPU's");
  auto work = std::make_shared<Work>(stream->last, std::move(run), stream->device);
  stream->last = {work};
  if (stream->capture != nullptr) {
    stream->capture->works.push_back(std::move(work));
  } else {
    Submit(std::move(work));
  }
  return cudaSuccess;
}

cudaError_t emulator::Launch(const cudaLaunchConfig_t& config, const void* kernel,
                             std::function<void()> body) {
  const auto lock = Lock();
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (block.x < 1 || block.x > 1024 || block.y * block.z != 1 || grid.x < 1 || grid.y < 1 ||
      grid.z < 1 || grid.y > 65535 || grid.z > 65535) {
    return Violation(cudaErrorInvalidConfiguration, "a grid or a block has an impossible size");
  }
  if (config.dynamicSmemBytes >
      std::max<size_t>(48 << 10, shared_limits[{CurrentDevice(), kernel}])) {
    return Violation(kInvalid, "shared memory over 48 KiB must be asked for");
  }
  if (config.numAttrs > 0 && CurrentGpu().capability < 90) {
    return Violation(cudaErrorNotSupported, "overlapping launches need sm_90");
  }
  return Enqueue(config.stream, [config, body = std::move(body)] {
    RunGrid(config, body);
    return true;
  });
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
  return error == cudaErrorMemoryAllocation ? "out of memory" : "a rule was broken";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (Gpus().empty()) return cudaErrorNoDevice;
  *count = static_cast<int>(Gpus().size());
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const Gpu& gpu = Gpus().at(device);
  *properties = {.totalGlobalMem = kGpuBytes,
                 .major = gpu.capability / 10,
                 .minor = gpu.capability % 10,
                 .multiProcessorCount = 1};
  std::snprintf(properties->name, sizeof properties->name, "Emulator sm_%d", gpu.capability);
  properties->uuid.bytes[0] = static_cast<char>(gpu.number);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= std::ssize(Gpus())) return cudaErrorInvalidDevice;
  CurrentDevice() = device;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute name, int value) {
  const auto lock = Lock();
  if (name != cudaFuncAttributeMaxDynamicSharedMemorySize ||
      value > (CurrentGpu().capability < 80 ? 64 : 99) << 10) {
    return Violation(kInvalid, "the GPU has less shared memory");
  }
  shared_limits[{CurrentDevice(), kernel}] = value;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = Lock();
  *free = FreeBytes();
  *total = kGpuBytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, size_t bytes) { return Take(start, bytes, false); }
cudaError_t cudaMallocHost(void** start, size_t bytes) { return Take(start, bytes, true); }
cudaError_t cudaFree(void* start) { return GiveBack(start, false); }
cudaError_t cudaFreeHost(void* start) { return GiveBack(start, true); }

cudaError_t cudaMemsetAsync(void* start, int value, size_t bytes, cudaStream_t stream) {
  const auto lock = Lock();
  if (!OnDevice(start, bytes)) return Violation(kInvalid, "clearing beyond an allocation");
  return Enqueue(stream, [=] { return std::memset(start, value, bytes) != nullptr; });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto lock = Lock();
  const bool up = kind == cudaMemcpyHostToDevice;
  if (!OnDevice(up ? to : from, bytes) || !IsPinned(up ? from : to, bytes)) {
    return Violation(kInvalid, "a copy must be between the device's memory and pinned memory");
  }
  return Enqueue(stream, [=] { return std::memcpy(to, from, bytes) != nullptr; });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  if (flags != cudaStreamNonBlocking)
    return Violation(kInvalid, "the stream would wait for the legacy one");
  *stream = new CUstream_st{CurrentDevice()};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = Lock();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto lock = Lock();
  if (IsCapturing(stream))
    return Violation(cudaErrorStreamCaptureUnsupported, "querying a captured stream");
  return Advance(stream->last) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  auto lock = Lock();
  if (IsCapturing(stream))
    return Violation(cudaErrorStreamCaptureUnsupported, "waiting for a captured stream");
  return Await(lock, stream->last);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{CurrentDevice(), (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const auto lock = Lock();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = Lock();
  if (event->device != stream->device) return Violation(kInvalid, "the event is another GPU's");
  if (event->timed) {
    event->time = std::make_shared<Instant>();
    Enqueue(stream, [time = event->time] { return (*time = Now()) != Instant(); });
  }
  event->marks = stream->last;
  event->captured_in = IsCapturing(stream) ? stream->capture->number : 0;
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto lock = Lock();
  if (event->captured_in != 0)
    return Violation(cudaErrorCapturedEvent, "querying a captured event");
  return Advance(event->marks) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t begin, cudaEvent_t end) {
  const auto lock = Lock();
  for (const cudaEvent_t event : {begin, end}) {
    if (!event->time || *event->time == Instant())
      return Violation(cudaErrorNotReady, "an event has no time");
  }
  *milliseconds = static_cast<float>(1e3 * Seconds(*end->time - *begin->time));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const auto lock = Lock();
  if (!IsCapturing(stream) && captures.contains(event->captured_in)) {
    stream->capture = captures[event->captured_in];
    stream->capture->streams[stream] = std::exchange(stream->last, {});
  }
  if (event->captured_in != (IsCapturing(stream) ? stream->capture->number : 0)) {
    return Violation(cudaErrorStreamCaptureIsolation, "a wait crosses the edge of a capture");
  }
  stream->last.insert(stream->last.end(), event->marks.begin(), event->marks.end());
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const auto lock = Lock();
  if (IsCapturing(stream)) return Violation(cudaErrorIllegalState, "the stream is being captured");
  const int64_t number = ++captures_begun;
  stream->capture = captures[number] =
      new CUgraph_st{{}, stream, mode, {{stream, std::exchange(stream->last, {})}}, number};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = Lock();
  if (!IsCapturing(stream) || stream->capture->origin != stream) {
    return Violation(cudaErrorStreamCaptureUnmatched, "a capture ends where it did not begin");
  }
  *graph = stream->capture;
  const bool joined = IsJoined(**graph);
  captures.erase((*graph)->number);
  for (auto& [member, last] : (*graph)->streams) *member = {member->device, std::move(last)};
  return joined ? cudaSuccess
                : Violation(cudaErrorStreamCaptureUnjoined, "a side stream was not joined");
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *ready = new CUgraphExec_st{graph->works};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return Enqueue(stream, [works = graph->works] {
    RunAll(works);
    return true;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

// The GPUs that the emulator pretends to have: their memory, and the work that waits for them.
//
// Work runs only while the host waits, in any order that its dependencies allow, and device memory
// cannot be touched at any other time. So a missing wait gives a wrong result here too.
namespace lockstep::emulator {

// Every function of the emulator holds it, and all below needs it.
std::unique_lock<std::recursive_mutex> Lock();

// Prints the rule that was broken, and returns `code`.
void ReportViolation(std::string_view rule);
template <class Code>
Code Violation(Code code, std::string_view rule) {
  ReportViolation(rule);
  return code;
}

struct Gpu {
  // Before CUDA_VISIBLE_DEVICES.
  int number;
  int capability;
  // Its convolutions are a little off.
  bool faulty;
};

inline constexpr int64_t kGpuBytes = int64_t{2} << 30;

// From $LOCKSTEP_EMULATOR_GPUS, such as "90,75,90 faulty", and $CUDA_VISIBLE_DEVICES.
const std::vector<Gpu>& Gpus();
// The calling thread's.
int& CurrentDevice();

// Null if the GPU has no room. The memory holds NaN, and ends at a page that faults.
void* Allocate(int64_t bytes, bool pinned);
bool Free(void* start, bool pinned);
int64_t FreeBytes();
// Whether all of it lies in one allocation of the current device.
bool OnDevice(const void* start, int64_t bytes, int alignment = 1);
bool IsPinned(const void* start, int64_t bytes);

struct Work {
  std::vector<std::shared_ptr<Work>> after;
  // Returns false if it has to be tried again later.
  std::function<bool()> run;
  int device = 0;
  bool done = false;
};

using Works = std::vector<std::shared_ptr<Work>>;

void Submit(std::shared_ptr<Work> work);
// Runs some of what was submitted, and says whether these are done.
bool Advance(const Works& wanted);
// Of the current device.
Works Unfinished();
// Only from other work.
void RunAll(const Works& graph);

// In runtime.cc. Appends to a stream of the current device, or to the graph that it is capturing.
cudaError_t Enqueue(cudaStream_t stream, std::function<bool()> run);
bool IsCapturing(cudaStream_t stream);

}  // namespace lockstep::emulator

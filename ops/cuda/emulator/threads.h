#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

// A grid's threads, as fibers on the calling thread. Each runs until it must wait for others.
namespace lockstep::emulator {

struct Position {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
};

extern Position position;

// Blocks and threads take turns going up and going down from one grid to the next, so that a
// missing barrier shows. A wait that could never end aborts the process.
void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& body);

// It starts as NaN in every block.
float* DynamicShared();
void AwaitBlock();
// Gives the thread's own value for a lane beyond the warp.
uint32_t Shuffle(unsigned mask, uint32_t value, unsigned lane);

// In runtime.cc. Checks a launch, and puts it in its stream.
cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> body);

}  // namespace lockstep::emulator

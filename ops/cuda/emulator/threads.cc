#include "ops/cuda/emulator/threads.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

namespace lockstep::emulator {

Position position;  // NOLINT(bugprone-throwing-static-initialization)

namespace {

constexpr size_t kWarp = 32;
constexpr size_t kStackBytes = 64 << 10;

enum class State : uint8_t { kReady, kAtBarrier, kAtShuffle, kDone };

struct Fiber {
  std::unique_ptr<char[]> stack;
  // Quicker than swapcontext, which makes a system call.
  jmp_buf place;
  State state;
  uint32_t offered;
  uint32_t published;
};

std::array<Fiber, 1024> fibers;
jmp_buf scheduler;
const std::function<void()>* kernel;
std::vector<float> shared;
bool downwards = false;

[[noreturn]] void Die(const char* why) {
  std::fprintf(stderr, "emulator: %s\n", why);
  std::abort();
}

void Yield(State state) {
  Fiber& fiber = fibers[position.thread.x];
  fiber.state = state;
  if (_setjmp(fiber.place) == 0) _longjmp(scheduler, 1);
}

void Live() {
  while (true) {
    (*kernel)();
    Yield(State::kDone);
  }
}

void Begin(Fiber& fiber) {
  fiber.stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
  makecontext(&context, Live, 0);
  setcontext(&context);
}

[[gnu::noinline]] void Resume(size_t thread) {
  position.thread.x = thread;
  if (_setjmp(scheduler) != 0) return;
  Fiber& fiber = fibers[position.thread.x];
  if (!fiber.stack) Begin(fiber);
  _longjmp(fiber.place, 1);
}

// A warp runs on through its shuffles while the others stand still, as it may on a GPU.
void RunWarp(std::span<Fiber> warp) {
  while (true) {
    for (size_t i = 0; i < warp.size(); ++i) {
      Fiber& fiber = warp[downwards ? warp.size() - 1 - i : i];
      if (fiber.state == State::kReady) Resume(&fiber - fibers.data());
    }
    const size_t shuffling = std::ranges::count(warp, State::kAtShuffle, &Fiber::state);
    if (shuffling == 0) return;
    if (shuffling != kWarp) Die("a shuffle names lanes that do not take part");
    for (Fiber& fiber : warp) {
      fiber.published = fiber.offered;
      fiber.state = State::kReady;
    }
  }
}

void RunBlock(std::span<Fiber> block) {
  std::ranges::fill(shared, NAN);
  for (Fiber& fiber : block) fiber.state = State::kReady;
  const size_t warps = (block.size() + kWarp - 1) / kWarp;
  while (true) {
    for (size_t i = 0; i < warps; ++i) {
      const size_t first = (downwards ? warps - 1 - i : i) * kWarp;
      RunWarp(block.subspan(first, std::min(kWarp, block.size() - first)));
    }
    const size_t waiting = std::ranges::count(block, State::kAtBarrier, &Fiber::state);
    if (waiting == 0) return;
    if (waiting != block.size()) Die("some of a block's threads left before a barrier");
    for (Fiber& fiber : block) fiber.state = State::kReady;
  }
}

}  // namespace

void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& body) {
  const dim3 grid = config.gridDim;
  position = {.block_size = config.blockDim, .grid_size = grid};
  kernel = &body;
  shared = std::vector<float>(config.dynamicSmemBytes / 4);
  downwards = !downwards;
  const unsigned blocks = grid.x * grid.y * grid.z;
  for (unsigned i = 0; i < blocks; ++i) {
    const unsigned block = downwards ? blocks - 1 - i : i;
    position.block = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    RunBlock(std::span(fibers).first(config.blockDim.x));
  }
}

float* DynamicShared() { return shared.data(); }

void AwaitBlock() { Yield(State::kAtBarrier); }

uint32_t Shuffle(unsigned mask, uint32_t value, unsigned lane) {
  if (mask != ~0U) Die("only whole warps can shuffle here");
  fibers[position.thread.x].offered = value;
  Yield(State::kAtShuffle);
  return lane < kWarp ? fibers[position.thread.x / kWarp * kWarp + lane].published : value;
}

}  // namespace lockstep::emulator

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include <absl/functional/function_ref.h>

namespace lockstep::ops::cpu {

// Runs loops whose iterations are independent. Loops nest two deep: branches outside, a kernel's
// tiles inside. A thread stays on its branch and meets no barrier; one with nothing left to do
// takes tiles from the others. So shards, threads and cores need not divide each other.
class ThreadPool {
 public:
  // Given the iteration, and the number of the thread that runs it.
  using Body = absl::FunctionRef<void(int64_t index, int thread)>;

  // The thread that calls ForEachBranch is thread 0, so this starts one fewer. If there is one for
  // each of the process's cores, those are pinned, so that they stay near the memory that they were
  // first to touch. Thread 0 is not, since the threads that it starts would inherit that.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(tile_loops_.size()); }

  void ForEachBranch(int64_t count, Body body);
  // Only from within a branch, on the thread that runs it.
  void ForEachTile(int thread, int64_t count, Body body);

 private:
  // Neighbouring iterations, with a counter of their own, so that threads do not fight over one.
  struct alignas(128) Stripe {
    std::atomic<int64_t> unclaimed = 0;
    int64_t end = 0;
  };

  // `body` and a stripe's `end` are read only after claiming an iteration, which keeps the owner
  // waiting.
  struct alignas(128) Loop {
    // Runs iterations until none is unclaimed, starting with the thread's own stripe. So a thread
    // meets the same part of the data in one loop after another. False if it got none.
    bool Drain(int thread, int threads);

    std::vector<Stripe> stripes;
    const Body* body = nullptr;
    // Whether any may be unclaimed. It is all that an idle thread keeps reading.
    std::atomic<bool> open = false;
    alignas(128) std::atomic<int64_t> finished = 0;
  };

  void Open(Loop& loop, int64_t count, const Body& body);
  bool HelpWithTiles(int thread);
  void Work(int thread);
  void Sleep();

  Loop branch_loop_;
  std::vector<Loop> tile_loops_;
  std::atomic<int> sleepers_ = 0;
  std::atomic<uint32_t> wakeups_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> workers_;
};

}  // namespace lockstep::ops::cpu

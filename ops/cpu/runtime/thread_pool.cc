#include "ops/cpu/runtime/thread_pool.h"

#include <algorithm>

#include <hwy/cache_control.h>

#include "base/clock.h"
#include "base/math.h"
#include "base/process.h"
#include "ops/core/host_backend.h"

namespace lockstep::ops::cpu {
namespace {

// Longer than the gap between two steps, since waking a thread costs more than a small kernel.
constexpr std::chrono::microseconds kAwakeWithoutWork(500);

// Spins briefly, then lets other threads have the core, which may be the very ones waited for.
class Backoff {
 public:
  void Pause() {
    if (spinning()) {
      ++rounds_;
      hwy::Pause();
    } else {
      std::this_thread::yield();
    }
  }

  bool spinning() const { return rounds_ < 100; }

 private:
  int rounds_ = 0;
};

// More would cost a kernel more to open than they save.
constexpr int kMaxTileStripes = 16;

}  // namespace

bool ThreadPool::Loop::Drain(int thread, int threads) {
  if (!open.load(std::memory_order_relaxed)) return false;
  int64_t ran = 0;
  const size_t own = thread * stripes.size() / threads;
  for (size_t i = 0; i < stripes.size(); ++i) {
    Stripe& stripe = stripes[(own + i) % stripes.size()];
    for (int64_t left = stripe.unclaimed.load(std::memory_order_relaxed); left > 0;) {
      if (!stripe.unclaimed.compare_exchange_weak(left, left - 1, std::memory_order_acquire))
        continue;
      (*body)(stripe.end - left, thread);
      ++ran;
      --left;
    }
  }
  if (ran > 0) finished.fetch_add(ran, std::memory_order_release);
  return ran > 0;
}

ThreadPool::ThreadPool(int threads) : tile_loops_(threads) {
  branch_loop_.stripes = std::vector<Stripe>(threads);
  for (Loop& loop : tile_loops_)
    loop.stripes = std::vector<Stripe>(std::min(threads, kMaxTileStripes));
  const std::vector<int> cores = AllowedCores();
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread, core = std::ssize(cores) == threads ? cores[thread] : -1] {
      if (core >= 0) KeepToCores({{core}});
      Work(thread);
    });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++wakeups_;
  wakeups_.notify_all();
}

void ThreadPool::Open(Loop& loop, int64_t count, const Body& body) {
  loop.body = &body;
  loop.finished.store(0, std::memory_order_relaxed);
  const auto stripes = std::ssize(loop.stripes);
  for (int64_t i = 0; i < stripes; ++i) {
    const Range own = EvenPart(count, stripes, i);
    loop.stripes[i].end = own.end;
    loop.stripes[i].unclaimed.store(own.size(), std::memory_order_release);
  }
  loop.open = true;
  if (sleepers_ > 0) {
    ++wakeups_;
    wakeups_.notify_all();
  }
}

void ThreadPool::ForEachBranch(int64_t count, Body body) {
  const FlushDenormals flush;
  if (count == 1) return body(0, 0);
  Open(branch_loop_, count, body);
  branch_loop_.Drain(0, threads());
  branch_loop_.open = false;
  for (Backoff backoff; branch_loop_.finished.load(std::memory_order_acquire) < count;) {
    if (!HelpWithTiles(0)) backoff.Pause();
  }
}

void ThreadPool::ForEachTile(int thread, int64_t count, Body body) {
  if (count == 0) return;
  if (count == 1) return body(0, thread);
  Loop& loop = tile_loops_[thread];
  Open(loop, count, body);
  loop.Drain(thread, threads());
  loop.open.store(false, std::memory_order_relaxed);
  for (Backoff backoff; loop.finished.load(std::memory_order_acquire) < count;) backoff.Pause();
}

bool ThreadPool::HelpWithTiles(int thread) {
  for (int offset = 1; offset < threads(); ++offset) {
    if (tile_loops_[(thread + offset) % threads()].Drain(thread, threads())) return true;
  }
  return false;
}

void ThreadPool::Work(int thread) {
  const FlushDenormals flush;
  Backoff backoff;
  Instant last_work = Now();
  while (!stopping_) {
    if (branch_loop_.Drain(thread, threads()) || HelpWithTiles(thread)) {
      backoff = {};
      last_work = Now();
    } else if (backoff.spinning() || Now() - last_work < kAwakeWithoutWork) {
      backoff.Pause();
    } else {
      Sleep();
      last_work = Now();
    }
  }
}

// Either this sees the loop that Open publishes, or Open sees this sleeper.
void ThreadPool::Sleep() {
  const uint32_t wakeups = wakeups_;
  ++sleepers_;
  const auto has_work = [](const Loop& loop) { return loop.open.load(); };
  if (!stopping_ && !has_work(branch_loop_) && std::ranges::none_of(tile_loops_, has_work)) {
    wakeups_.wait(wakeups);
  }
  --sleepers_;
}

}  // namespace lockstep::ops::cpu

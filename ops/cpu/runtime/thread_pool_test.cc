#include "ops/cpu/runtime/thread_pool.h"

#include <latch>
#include <limits>

#include "base/process.h"
#include "base/testing.h"

namespace lockstep::ops::cpu {
namespace {

TEST(ThreadPool, RunsEveryTileOfEveryBranchOnce) {
  for (const int threads : {1, 2, 5, 19}) {
    ThreadPool pool(threads);
    for (int64_t round = 0; round < 300; ++round) {
      const int64_t branches = round % 7;
      const int64_t tiles = round % 23;
      std::vector<int> visits(branches * tiles);
      pool.ForEachBranch(branches, [&](int64_t branch, int thread) {
        pool.ForEachTile(thread, tiles,
                         [&](int64_t tile, int) { ++visits[branch * tiles + tile]; });
      });
      ASSERT_THAT(visits, testing::Each(1));
    }
  }
}

TEST(ThreadPool, PinsItsOwnThreadsOnlyIfTheyFillTheMachine) {
  const std::vector<int> cores = AllowedCores();
  for (const size_t threads : {cores.size(), cores.size() + 1}) {
    ThreadPool pool(static_cast<int>(threads));
    std::latch all_here(static_cast<int64_t>(threads));
    pool.ForEachBranch(static_cast<int64_t>(threads), [&](int64_t branch, int thread) {
      all_here.arrive_and_wait();
      EXPECT_EQ(branch, thread);
      const bool pinned = thread > 0 && threads == cores.size();
      EXPECT_EQ(AllowedCores(), pinned ? std::vector{cores[thread]} : cores);
    });
  }
}

TEST(ThreadPool, WakesEveryThreadForALoneBranchAndAllFlushDenormals) {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch all_here(3);
  std::vector<float> halves(3, 1);
  pool.ForEachBranch(1, [&](int64_t, int owner) {
    pool.ForEachTile(owner, 3, [&](int64_t, int thread) {
      all_here.arrive_and_wait();
      const volatile float smallest = std::numeric_limits<float>::min();
      halves[thread] = smallest / 2;
    });
  });
  EXPECT_THAT(halves, testing::Each(0.0F));
}

}  // namespace
}  // namespace lockstep::ops::cpu

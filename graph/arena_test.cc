#include "graph/arena.h"

#include "base/testing.h"
#include "ops/core/backend.h"

namespace lockstep::graph {
namespace {

TEST(PackArena, AChainNeedsRoomForTwoLinks) {
  std::vector<Lifetime> chain;
  chain.reserve(10);
  for (int i = 0; i < 10; ++i) chain.push_back({1024, i, i + 1});
  EXPECT_EQ(PackArena(chain).bytes, 2048);
}

TEST(PackArena, BuffersThatLiveTogetherNeverOverlap) {
  RandomStream random(1, 0);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<Lifetime> buffers(30);
    for (Lifetime& buffer : buffers) {
      buffer = {1 + random.Below(5000), static_cast<int>(random.Below(20)), 0};
      buffer.last = buffer.first + static_cast<int>(random.Below(6));
    }
    const auto [offsets, bytes] = PackArena(buffers);
    for (size_t a = 0; a < buffers.size(); ++a) {
      ASSERT_EQ(offsets[a] % ops::kAlignment, 0);
      ASSERT_LE(offsets[a] + buffers[a].bytes, bytes);
      for (size_t b = 0; b < a; ++b) {
        ASSERT_TRUE(buffers[a].last < buffers[b].first || buffers[b].last < buffers[a].first ||
                    offsets[a] + buffers[a].bytes <= offsets[b] ||
                    offsets[b] + buffers[b].bytes <= offsets[a]);
      }
    }
  }
}

TEST(PackArena, PacksAHugeGraphQuicklyAndWithoutOverlap) {
  constexpr int kBuffers = 200'000;
  constexpr int kLongestLife = 6;
  std::vector<Lifetime> buffers(kBuffers);
  for (int i = 0; i < kBuffers; ++i)
    buffers[i] = {1 + int64_t{i} * 7919 % 5000, i, i + i % (kLongestLife + 1)};
  const ArenaLayout layout = PackArena(buffers);
  EXPECT_LT(layout.bytes, 1'000'000);
  for (int i = 0; i < kBuffers; ++i) {
    const int64_t end = layout.offsets[i] + buffers[i].bytes;
    ASSERT_LE(end, layout.bytes);
    for (int j = i + 1; j <= buffers[i].last && j < kBuffers; ++j) {
      ASSERT_TRUE(end <= layout.offsets[j] ||
                  layout.offsets[j] + buffers[j].bytes <= layout.offsets[i]);
    }
  }
}

}  // namespace
}  // namespace lockstep::graph

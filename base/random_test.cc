#include "base/random.h"

#include <set>
#include <vector>

#include "base/testing.h"

namespace lockstep {
namespace {

using ::testing::ElementsAre;

// The known answers published with Random123.
TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_THAT(Philox({{0, 0, 0, 0}}, 0).word,
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(Philox({{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}, 0x299f31d0a4093822).word,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(RandomStream, DependsOnEachOfItsNames) {
  const std::set<uint32_t> first = {
      RandomStream(1, 2, 3, 4).Bits(), RandomStream(0, 2, 3, 4).Bits(),
      RandomStream(1, 0, 3, 4).Bits(), RandomStream(1, 2, 0, 4).Bits(),
      RandomStream(1, 2, 3, 0).Bits()};
  EXPECT_EQ(first.size(), 5);
}

TEST(Shuffled, IsAPermutation) {
  for (const int64_t size : {1, 2, 3, 63, 64, 65, 1000, 4097}) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < size; ++i) seen.insert(Shuffled(i, size, 7, 3));
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.begin(), 0);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

TEST(Shuffled, SendsASampleEverywhereEquallyOftenOverEpochs) {
  std::vector<int> receive_buffers(10);
  for (uint32_t epoch = 0; epoch < 10000; ++epoch) ++receive_buffers[Shuffled(0, 10, 1, epoch)];
  // The standard deviation is 30.
  for (const int count : receive_buffers) EXPECT_NEAR(count, 1000, 130);
}

}  // namespace
}  // namespace lockstep

#include "data/text/packing.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/random.h"
#include "base/testing.h"

namespace lockstep::data {
namespace {

TEST(Packing, LeavesLittlePaddingAndLosesNoSample) {
  RandomStream random(1, 0);
  for (const auto& [samples, shard_size] :
       {std::pair{8, 4}, {32, 16}, {64, 4}, {27, 7}, {300, 100}}) {
    int64_t real = 0;
    int64_t padded = 0;
    for (int batch = 0; batch < 50; ++batch) {
      std::vector<int64_t> lengths(samples);
      for (int64_t& length : lengths) real += length = 20 + random.Below(236);
      const std::vector<int64_t> order = BalancedOrder(lengths, shard_size);
      ASSERT_EQ(std::ssize(order), samples);
      ASSERT_EQ(std::ssize(std::set(order.begin(), order.end())), samples);
      std::vector<int64_t> loads(CeilDiv(samples, shard_size));
      for (int place = 0; place < samples; ++place)
        loads[place / shard_size] += lengths[order[place]];
      padded += PaddedLength(std::ranges::max(loads)) * std::ssize(loads);
    }
    EXPECT_LT(padded, real + real / 15) << samples << " in shards of " << shard_size;
  }
}

TEST(Packing, SharesEachPrefixOnce) {
  const std::vector<std::vector<uint32_t>> samples = {{1, 2, 4}, {7},    {1, 2, 3, 5},
                                                      {},        {1, 2}, {1, 2, 4}};
  const std::vector<Placed> due = {{3, 0}, {4, 0}, {2, 2}, {0, 2}, {5, 3}, {1, 0}};
  EXPECT_EQ(OrderByPrefix(samples), due);
}

TEST(Packing, HasFewLengths) {
  std::set<int64_t> lengths;
  for (int64_t tokens = 0; tokens <= 2048; ++tokens) {
    ASSERT_GE(PaddedLength(tokens), std::max<int64_t>(tokens, 1));
    lengths.insert(PaddedLength(tokens));
  }
  EXPECT_EQ(lengths.size(), 80);
}

}  // namespace
}  // namespace lockstep::data

#include "ops/optim/sum_tree.h"

#include <string>

#include "base/testing.h"

namespace lockstep::ops {
namespace {

using ::testing::ElementsAre;

// Adds symbolically: the text shows the order of every addition.
void MergeAll(int64_t shards, std::vector<PartialSum>& sums, std::vector<std::string>& buffers) {
  for (std::vector<Addition> level; !(level = MergeSiblings(shards, sums)).empty();) {
    for (const auto [into, from] : level) {
      buffers[into] = absl::StrCat("(", buffers[into], "+", buffers[from], ")");
    }
  }
}

std::string SumAcross(int64_t shards, int64_t workers) {
  std::vector<std::string> buffers;
  std::vector<PartialSum> sent;
  for (const Range shard_range : AssignShards(shards, workers)) {
    std::vector<PartialSum> held;
    for (int64_t shard = shard_range.begin; shard < shard_range.end; ++shard) {
      held.push_back({{shard, shard + 1}, static_cast<int>(buffers.size())});
      buffers.push_back(absl::StrCat(shard));
      MergeAll(shards, held, buffers);
    }
    EXPECT_EQ(held.size(), Subtrees(shards, shard_range).size());
    sent.insert(sent.end(), held.begin(), held.end());
  }
  MergeAll(shards, sent, buffers);
  EXPECT_EQ(sent.size(), 1);
  return buffers[sent[0].buffer];
}

TEST(SumTree, HalvesWithTheLargerPartOnTheLeft) {
  EXPECT_EQ(SumAcross(7, 1), "(((0+1)+(2+3))+((4+5)+6))");
  EXPECT_EQ(SumAcross(6, 1), "(((0+1)+2)+((3+4)+5))");
}

TEST(SumTree, IsTheSameForEveryNumberOfWorkers) {
  for (int64_t shards = 1; shards <= 24; ++shards) {
    for (int64_t workers = 2; workers <= shards + 2; ++workers) {
      ASSERT_EQ(SumAcross(shards, workers), SumAcross(shards, 1)) << workers << " workers";
    }
  }
}

TEST(AssignShards, NeverLoadsAWorkerMoreThanItMust) {
  for (int64_t shards = 1; shards <= 40; ++shards) {
    for (int64_t workers = 1; workers <= 12; ++workers) {
      for (const Range shard_range : AssignShards(shards, workers)) {
        ASSERT_LE(shard_range.size(), CeilDiv(shards, workers));
      }
    }
  }
}

TEST(AssignShards, PrefersWholeSubtrees) {
  EXPECT_THAT(AssignShards(7, 4), ElementsAre(Range{0, 2}, Range{2, 4}, Range{4, 6}, Range{6, 7}));
  EXPECT_THAT(AssignShards(7, 3), ElementsAre(Range{0, 2}, Range{2, 4}, Range{4, 7}));
  EXPECT_THAT(AssignShards(1, 2), ElementsAre(Range{0, 1}, Range{1, 1}));
}

}  // namespace
}  // namespace lockstep::ops

#include "job/retention.h"

#include "job/testing.h"

namespace lockstep::job {
namespace {

using ::testing::ElementsAre;

struct Shelf {
  void Add(int64_t steps, double top1 = -1, bool only_as_best = false) {
    v1::Checkpoint checkpoint;
    checkpoint.set_steps(steps);
    checkpoint.set_sha256(absl::StrCat(++added));
    if (top1 >= 0) checkpoint.set_top1(top1);
    checkpoint.set_only_as_best(only_as_best);
    dropped += std::ssize(Retain(spec.checkpoint(), checkpoint, kept));
    EXPECT_EQ(dropped + kept.size(), added);
  }

  std::vector<int64_t> steps() const {
    std::vector<int64_t> all;
    for (const v1::Checkpoint& checkpoint : kept) all.push_back(checkpoint.steps());
    return all;
  }

  v1::JobSpec spec;
  Checkpoints kept;
  int64_t added = 0;
  int64_t dropped = 0;
};

TEST(Retain, KeepsTheLatestAndTheBest) {
  Shelf shelf = {SmallJob({"checkpoint.keep=2"})};
  shelf.Add(10, 0.5);
  shelf.Add(20, 0.9);
  shelf.Add(30, 0.9);
  shelf.Add(50);
  shelf.Add(40);
  shelf.Add(50, 0.7);
  EXPECT_THAT(shelf.steps(), ElementsAre(20, 40, 50));
}

TEST(Retain, DropsAFormerBestEvenWhenKeepingAll) {
  Shelf shelf = {SmallJob({"checkpoint.keep=All"})};
  for (const int64_t steps : {1, 2, 3, 4}) shelf.Add(steps);
  shelf.Add(5, 0.5, true);
  shelf.Add(6, 0.6, true);
  EXPECT_THAT(shelf.steps(), ElementsAre(1, 2, 3, 4, 6));
}

}  // namespace
}  // namespace lockstep::job

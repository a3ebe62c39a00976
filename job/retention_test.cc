#include "job/retention.h"

#include "job/testing.h"

namespace lockstep::job {
namespace {

using ::testing::ElementsAre;

struct RetainedState {
  void Add(int64_t steps, double score = -1, bool only_as_best = false) {
    v1::Checkpoint checkpoint;
    checkpoint.set_steps(steps);
    checkpoint.set_sha256(absl::StrCat(++added));
    if (score >= 0) checkpoint.set_score(score);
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
  RetainedState retained = {SmallJob({"checkpoint.keep=2"})};
  retained.Add(10, 0.5);
  retained.Add(20, 0.9);
  retained.Add(30, 0.9);
  retained.Add(50);
  retained.Add(40);
  retained.Add(50, 0.7);
  EXPECT_THAT(retained.steps(), ElementsAre(20, 40, 50));
}

TEST(Retain, DropsAFormerBestEvenWhenKeepingAll) {
  RetainedState retained = {SmallJob({"checkpoint.keep=All"})};
  for (const int64_t steps : {1, 2, 3, 4}) retained.Add(steps);
  retained.Add(5, 0.5, true);
  retained.Add(6, 0.6, true);
  EXPECT_THAT(retained.steps(), ElementsAre(1, 2, 3, 4, 6));
}

}  // namespace
}  // namespace lockstep::job

#include "history/job_store.h"

#include <algorithm>

#include "base/testing.h"

namespace lockstep::history {
namespace {

class JobStoreTest : public testing::Test {
 protected:
  // The loss of a step is its number.
  void AddSteps(int64_t first, int64_t last) {
    News news;
    for (int64_t step = first; step <= last; ++step) {
      news.curve.add_steps(step);
      news.curve.add_times(0);
      news.curve.add_loss(static_cast<float>(step));
      (*news.curve.mutable_metrics())["top1"].add_values(1);
      news.curve.add_learning_rate(0);
    }
    news.events.emplace_back().set_sequence(last);
    news.events[0].mutable_evaluated()->set_steps(last);
    ASSERT_TRUE(store_.Save(1, {}, news).ok());
  }

  v1::GetCurvesResponse Read(int thin_to, int64_t after = 0, int64_t last = 0) const {
    v1::GetCurvesRequest request;
    request.set_id("1");
    request.set_thin_to(thin_to);
    request.set_after_step(after);
    request.set_last_step(last);
    return Must(store_.Curves(request));
  }

  TemporaryFolder folder_ = Must(TemporaryFolder::Create());
  JobStore store_ = Must(JobStore::Open(folder_.path() / "jobs.db", /*durable=*/false));
};

TEST_F(JobStoreTest, GivesEveryStepOnceInPagesHoweverItCame) {
  for (int64_t last = 700; last <= 70'000; last += 700)
    AddSteps(std::max<int64_t>(1, last - 900), last);
  int64_t steps = 0;
  for (v1::Curve page; !(page = Read(0, steps).curve()).steps().empty();) {
    EXPECT_LE(page.steps_size(), 50'000);
    for (const float loss : page.loss()) ASSERT_EQ(loss, ++steps);
  }
  EXPECT_EQ(steps, 70'000);
  EXPECT_EQ(Read(0).evaluations_size(), 100);
  EXPECT_EQ(Read(7).evaluations_size(), 7);
  EXPECT_EQ(Read(7).evaluations(6).steps(), 70'000);
}

TEST_F(JobStoreTest, ThinsToMeansAndKeepsTheExtremes) {
  EXPECT_TRUE(Read(10).curve().steps().empty());
  AddSteps(1, 8192);
  for (const int points : {1, 3, 8, 100, 10'000}) {
    const v1::Curve curve = Read(points).curve();
    EXPECT_LE(curve.steps_size(), points);
    EXPECT_GT(2 * curve.steps_size(), std::min(points, 8192));
    for (int i = 0; i < curve.steps_size(); ++i) {
      EXPECT_EQ(curve.lowest_loss(i), i == 0 ? 1 : curve.steps(i - 1) + 1);
      EXPECT_EQ(curve.highest_loss(i), curve.steps(i));
      EXPECT_EQ(curve.loss(i), (curve.lowest_loss(i) + curve.highest_loss(i)) / 2);
    }
  }
  EXPECT_THAT(Read(10, 1022, 1025).curve().steps(), testing::ElementsAre(1023, 1024, 1025));
}

}  // namespace
}  // namespace lockstep::history

#include "worker/outbox.h"

#include "base/testing.h"
#include "job/message_bytes.h"

namespace lockstep::worker {
namespace {

TEST(Split, KeepsEveryStepAndEventInOrderAndEachPartSmall) {
  v1::TaskReport report;
  report.set_ticket(7);
  report.set_outcome(v1::OUTCOME_SUCCEEDED);
  v1::Curve& curve = *report.mutable_curve();
  for (int step = 1; step <= 300'000; ++step) {
    curve.add_steps(step);
    curve.add_times(step);
    for (auto* list : {curve.mutable_loss(), (*curve.mutable_metrics())["top1"].mutable_values(),
                       curve.mutable_learning_rate()})
      list->Add(0.5);
  }
  for (int i = 0; i < 100; ++i) report.add_events()->set_output(std::string(100'000 + i, 'x'));

  v1::TaskReport joined;
  v1::Curve::Series top1;
  for (const v1::TaskReport& part : Split(report)) {
    EXPECT_LT(part.ByteSizeLong(), 2 << 20);
    EXPECT_EQ(part.ticket(), 7);
    EXPECT_EQ(joined.outcome(), v1::OUTCOME_UNSPECIFIED);
    top1.MergeFrom(part.curve().metrics().at("top1"));
    joined.MergeFrom(part);
  }
  (*joined.mutable_curve()->mutable_metrics())["top1"] = top1;
  EXPECT_TRUE(job::CanonicalBytes(joined) == job::CanonicalBytes(report));
}

TEST(Enqueue, KeepsTheMetricsOfEveryStep) {
  std::deque<v1::TaskReport> outbox;
  for (int step = 1; step <= 3; ++step) {
    v1::TaskReport report;
    report.mutable_curve()->add_steps(step);
    (*report.mutable_curve()->mutable_metrics())["mae"].add_values(static_cast<float>(step));
    Enqueue(report, outbox);
  }
  ASSERT_EQ(outbox.size(), 1);
  EXPECT_THAT(outbox[0].curve().metrics().at("mae").values(), testing::ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace lockstep::worker

#include "job/batch_schedule.h"

#include "base/testing.h"
#include "job/testing.h"

namespace lockstep::job {
namespace {

BatchSchedule For(const std::vector<std::string>& settings) {
  return Must(BatchSchedule::Create(SmallJob(settings), 150, 25));
}

TEST(BatchSchedule, KeepsOrDropsTheShortBatch) {
  EXPECT_EQ(For({"epochs=2"}).steps(), 6);
  EXPECT_EQ(For({"epochs=2"}).Batch(5), (Range{128, 150}));
  EXPECT_EQ(For({"epochs=2", "data.drop_last=true"}).steps(), 4);
  EXPECT_THAT(BatchSchedule::Create(SmallJob({"data.drop_last=true"}), 10, 1),
              FailsWith("data.drop_last: leaves no batch"));
}

TEST(BatchSchedule, EvaluatesOnScheduleAndAtTheEnd) {
  const BatchSchedule table =
      For({"epochs=9", "steps_per_epoch=2", "max_steps=9", "eval.every_epochs=2"});
  std::vector<int64_t> evaluated;
  for (int64_t steps = 0; steps <= table.steps(); ++steps) {
    if (table.EvaluatesAt(steps)) evaluated.push_back(steps);
  }
  EXPECT_THAT(evaluated, testing::ElementsAre(4, 8, 9));
  EXPECT_EQ(table.epochs(), 5);
}

TEST(BatchSchedule, SyncsForEachEvaluationAndCheckpointFromTheStartEpochOn) {
  const BatchSchedule table =
      For({"epochs=9", "start_epoch=2", "max_steps=13", "eval.every_epochs=5",
           "checkpoint={every_epochs: 2, every_steps: 7}"});
  std::vector<int64_t> sync_points = {table.first_step()};
  while (sync_points.back() < table.steps())
    sync_points.push_back(table.NextSyncPoint(sync_points.back()));
  EXPECT_THAT(sync_points, testing::ElementsAre(6, 7, 12, 14, 15, 18, 19));
  for (const int64_t steps : sync_points)
    EXPECT_EQ(table.CheckpointsAt(steps), steps > 6 && steps != 15);
  EXPECT_EQ(table.SamplesBefore(7), 2 * 150 + 64);
}

TEST(BatchSchedule, CutsEvaluationIntoItsOwnBatches) {
  EXPECT_EQ(For({"eval.batch_size=10"}).EvalBatch(2), (Range{20, 25}));
  EXPECT_EQ(For({"eval.batch_size=10", "eval.max_batches=2"}).eval_batches(), 2);
  EXPECT_EQ(For({"eval.batch_size=10", "eval.max_batches=9000000000000000000"}).eval_batches(), 3);
}

}  // namespace
}  // namespace lockstep::job

#include "job/timetable.h"

#include "base/testing.h"
#include "job/testing.h"

namespace lockstep::job {
namespace {

Timetable For(const std::vector<std::string>& settings) {
  return Must(Timetable::Create(SmallJob(settings), 150, 25));
}

TEST(Timetable, KeepsOrDropsTheShortBatch) {
  EXPECT_EQ(For({"epochs=2"}).steps(), 6);
  EXPECT_EQ(For({"epochs=2"}).Batch(5), (Range{128, 150}));
  EXPECT_EQ(For({"epochs=2", "data.drop_last=true"}).steps(), 4);
  EXPECT_THAT(Timetable::Create(SmallJob({"data.drop_last=true"}), 10, 1),
              FailsWith("data.drop_last: leaves no batch"));
}

TEST(Timetable, EvaluatesOnScheduleAndAtTheEnd) {
  const Timetable table =
      For({"epochs=9", "steps_per_epoch=2", "max_steps=9", "eval.every_epochs=2"});
  std::vector<int64_t> evaluated;
  for (int64_t step = 0; step < table.steps(); ++step) {
    if (table.EvaluatesAfter(step)) evaluated.push_back(step);
  }
  EXPECT_THAT(evaluated, testing::ElementsAre(3, 7, 8));
  EXPECT_EQ(table.epochs(), 5);
}

TEST(Timetable, CutsEvaluationIntoItsOwnBatches) {
  EXPECT_EQ(For({"eval.batch_size=10"}).EvalBatch(2), (Range{20, 25}));
  EXPECT_EQ(For({"eval.batch_size=10", "eval.max_batches=2"}).eval_batches(), 2);
  EXPECT_EQ(For({"eval.batch_size=10", "eval.max_batches=9000000000000000000"}).eval_batches(), 3);
}

}  // namespace
}  // namespace lockstep::job

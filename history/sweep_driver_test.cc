#include "history/sweep_driver.h"

#include <map>
#include <optional>

#include "base/testing.h"

namespace lockstep::history {
namespace {

using ::testing::ElementsAre;

// A trial's job has its number as its id, and takes one step an epoch.
class SweepDriverTest : public testing::Test, public TrialRunner {
 protected:
  SweepDriverTest() {
    v1::Sweep sweep;
    sweep.set_id("1");
    sweep.set_state(v1::JOB_STATE_RUNNING);
    const job::Sweep plan = Must(job::Sweep::Parse(
        "job: a\nparameters: {seed: [1, 2, 3]}\nasha: true", "/s.yaml", job::Paths::kElsewhere));
    driver_ =
        std::make_unique<SweepDriver>(Must(SweepDriver::Create(SweepStore(store_), sweep, plan)));
  }

  absl::Status Start(const v1::Sweep& /*sweep*/, const v1::SweepTrial& trial) override {
    RETURN_IF_ERROR(refusal_);
    started_.push_back(trial.number());
    v1::Job& job = jobs_[trial.number()];
    job.set_id(absl::StrCat(trial.number()));
    job.set_state(v1::JOB_STATE_RUNNING);
    job.mutable_progress()->set_total_steps(9);
    return absl::OkStatus();
  }

  absl::StatusOr<v1::Job> Look(const v1::Sweep& /*sweep*/, const v1::SweepTrial& trial) override {
    return jobs_.at(trial.number());
  }

  absl::StatusOr<v1::GetCurvesResponse> Curves(const v1::GetCurvesRequest& request) override {
    v1::GetCurvesResponse news;
    for (const v1::EvaluationPoint& point : points_[NumberOf(request.id())]) {
      if (point.steps() > request.evaluated_after_step()) *news.add_evaluations() = point;
    }
    return news;
  }

  absl::Status Stop(const v1::SweepTrial& trial) override {
    jobs_.at(trial.number()).set_state(v1::JOB_STATE_CANCELLED);
    return absl::OkStatus();
  }

  void Evaluate(int trial, int epoch, double loss) {
    v1::EvaluationPoint& point = points_[trial].emplace_back();
    point.set_steps(epoch);
    point.set_epoch(epoch);
    point.mutable_eval()->set_loss(loss);
  }

  // A new driver takes each turn, so nothing can be known but from the store.
  absl::Status Advance() {
    driver_ = std::make_unique<SweepDriver>(Must(SweepDriver::Open(SweepStore(store_), "1")));
    return driver_->Advance(*this, /*parallel=*/2);
  }

  std::vector<std::string> States() const {
    std::vector<std::string> states;
    for (const v1::SweepTrial& trial : Must(SweepStore(store_).Trials("1")))
      states.push_back(StateName(trial));
    return states;
  }

  const TemporaryFolder folder_ = Must(TemporaryFolder::Create());
  const JobStore store_ = Must(JobStore::Open(folder_.path() / "jobs.db", /*durable=*/false));
  std::unique_ptr<SweepDriver> driver_;
  std::map<int, v1::Job> jobs_;
  std::map<int64_t, std::vector<v1::EvaluationPoint>> points_;
  std::vector<int> started_;
  absl::Status refusal_;
};

TEST_F(SweepDriverTest, RemembersItsRungsAndJudgesByTheLossWhereThereIsNoAccuracy) {
  ASSERT_OK(Advance());
  Evaluate(1, 1, 0.5);
  ASSERT_OK(Advance());
  EXPECT_THAT(States(), ElementsAre("RUNNING", "RUNNING", "PENDING"));
  Evaluate(2, 1, 0.6);
  ASSERT_OK(Advance());
  ASSERT_OK(Advance());
  EXPECT_THAT(States(), ElementsAre("RUNNING", "PRUNED", "RUNNING"));
  Evaluate(1, 9, 0.3);
  Evaluate(3, 1, 0.4);
  Evaluate(3, 9, 0.2);
  for (const int trial : {1, 3}) jobs_.at(trial).set_state(v1::JOB_STATE_SUCCEEDED);
  ASSERT_OK(Advance());
  EXPECT_THAT(started_, ElementsAre(1, 2, 3));
  const v1::Sweep sweep = Must(SweepStore(store_).Find("1"));
  EXPECT_EQ(sweep.state(), v1::JOB_STATE_SUCCEEDED);
  EXPECT_EQ(sweep.spec().metric(), "loss");
  EXPECT_EQ(sweep.best().number(), 3);
}

TEST_F(SweepDriverTest, WaitsOutAFullQueueAndDoesNotCallACancelledTrialPruned) {
  refusal_ = absl::ResourceExhaustedError("the queue is full");
  EXPECT_EQ(Advance(), refusal_);
  refusal_ = absl::OkStatus();
  ASSERT_OK(Advance());
  Evaluate(1, 1, 0.5);
  Evaluate(2, 1, 0.6);
  jobs_.at(2).set_state(v1::JOB_STATE_CANCELLED);
  ASSERT_OK(Advance());
  EXPECT_THAT(States(), ElementsAre("RUNNING", "CANCELLED", "RUNNING"));
}

}  // namespace
}  // namespace lockstep::history

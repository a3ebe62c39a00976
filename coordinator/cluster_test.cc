#include "coordinator/cluster.h"

#include "base/log.h"
#include "base/version.h"
#include "job/testing.h"

namespace lockstep::coordinator {
namespace {

using std::chrono_literals::operator""s;
using ::testing::HasSubstr;

class ClusterTest : public testing::Test {
 protected:
  ClusterTest() {
    SetQuiet(true);
    Restart();
  }

  Path database() const { return folder_.path() / "jobs.db"; }

  void Restart() {
    cluster_.reset();
    cluster_ = Must(
        Cluster::Open(Must(JobStore::Open(database())), metrics_, {10s, [&] { return now_; }}));
  }

  std::string Submit(const std::vector<std::string>& settings = {},
                     const std::string& request_id = "") {
    v1::SubmitJobRequest request;
    *request.mutable_spec() = job::SmallJob(settings);
    request.set_request_id(request_id);
    return Must(cluster_->Submit(request)).id();
  }

  // Beats until the node is up to date. Names that start with `s` are servers.
  std::vector<v1::Task> Beat(const std::string& name) {
    v1::HeartbeatRequest request;
    v1::Node& node = *request.mutable_node();
    node.set_id(name);
    node.set_name(name);
    node.set_address(name + ":1");
    node.set_role(name[0] == 's' ? v1::NODE_ROLE_SERVER : v1::NODE_ROLE_WORKER);
    node.set_version(kVersion);
    request.set_revision(Must(cluster_->Heartbeat(request, 0s)).revision());
    const v1::HeartbeatResponse response = Must(cluster_->Heartbeat(request, 0s));
    if (first_ == 0 && !response.tasks().empty() && response.tasks(0).job() == "1") {
      first_ = response.tasks(0).generation();
    }
    return {response.tasks().begin(), response.tasks().end()};
  }

  void Pass(int seconds, const std::vector<std::string>& alive) {
    for (int i = 0; i < seconds; ++i) {
      now_ += 1s;
      for (const std::string& name : alive) Beat(name);
      cluster_->Tick();
    }
  }

  void Report(int64_t generation, v1::Outcome outcome, int steps = 0, int events = 0) {
    v1::TaskReport report;
    report.set_job("1");
    report.set_generation(generation);
    report.set_outcome(outcome);
    report.mutable_progress()->set_steps(steps);
    report.mutable_failure()->set_message("the cause");
    for (int i = 1; i <= events; ++i) {
      report.add_events()->set_sequence(i);
      report.mutable_events(i - 1)->set_note(absl::StrCat("event ", i));
    }
    Must(cluster_->Report(report));
  }

  v1::Job First() { return Must(cluster_->Get("1")); }

  std::string History() {
    v1::WatchJobRequest request;
    request.set_id("1");
    const v1::WatchJobResponse response = Must(cluster_->Await(request, {}, 0s));
    std::string history;
    for (const v1::JobEvent& event : response.events()) history += event.note() + "|";
    return history;
  }

  TemporaryFolder folder_ = NewFolder();
  telemetry::Metrics metrics_{"coordinator"};
  // The first generation of job 1 that a node has seen.
  int64_t first_ = 0;
  Instant now_ = Now();
  std::unique_ptr<Cluster> cluster_;
};

TEST_F(ClusterTest, RunsTheQueueInOrderAsNodesAllow) {
  Submit({"workers.min=2"});
  Submit();
  EXPECT_EQ(First().waiting_for(), "2 workers; the cluster has 0");
  Beat("server");
  EXPECT_EQ(Beat("a").at(0).job(), "2");
  EXPECT_TRUE(Beat("b").empty());
  EXPECT_EQ(Must(cluster_->Cancel("2")).state(), v1::JOB_STATE_CANCELLED);
  const v1::Task task = Beat("b").at(0);
  EXPECT_EQ(task.job(), "1");
  EXPECT_EQ(task.rank(), 1);
  EXPECT_THAT(task.server_addresses(), testing::ElementsAre("server:1"));
  Report(first_, v1::OUTCOME_SUCCEEDED);
  EXPECT_TRUE(Beat("server").empty());
  EXPECT_THAT(cluster_->Cancel("1"), FailsWith("already ended"));
  EXPECT_THAT(cluster_->Get("3"), FailsWith("there is no job \"3\""));
}

TEST_F(ClusterTest, DropsASilentWorkerByNameAndIgnoresItsGeneration) {
  Pass(1, {"a", "b", "server"});
  Submit({"workers=2"});
  Pass(10, {"a", "server"});
  EXPECT_EQ(First().workers(), 2);
  Pass(2, {"a", "server"});
  EXPECT_THAT(History(),
              HasSubstr("worker b stopped sending heartbeats|replaying from the start on 1"));
  EXPECT_EQ(First().recoveries(), 1);
  Report(first_, v1::OUTCOME_SUCCEEDED, 50);
  EXPECT_EQ(First().state(), v1::JOB_STATE_RUNNING);
  EXPECT_EQ(First().progress().steps(), 0);
}

TEST_F(ClusterTest, PlacesAnInterruptedJobOnlyOnNodesThatAnswer) {
  Pass(1, {"a", "b", "server"});
  Submit({"workers=2"});
  Report(Beat("a").at(0).generation(), v1::OUTCOME_INTERRUPTED);
  Pass(1, {"b", "server"});
  EXPECT_EQ(Beat("b").at(0).workers(), 1);
}

TEST_F(ClusterTest, BlamesNoNodeForItsOwnPause) {
  Beat("a");
  Submit();
  now_ += 60s;
  cluster_->Tick();
  EXPECT_EQ(First().state(), v1::JOB_STATE_RUNNING);
}

TEST_F(ClusterTest, GivesUpOnAJobThatKeepsCrashingAtOneStep) {
  Submit();
  for (int attempt = 0; attempt < 5; ++attempt) {
    const int64_t generation = Beat("a").at(0).generation();
    ASSERT_EQ(generation, first_ + attempt);
    Report(generation, v1::OUTCOME_INTERRUPTED, 7);
  }
  EXPECT_EQ(First().state(), v1::JOB_STATE_FAILED);
  EXPECT_THAT(First().failure().message(), HasSubstr("the last time, the cause"));
}

TEST_F(ClusterTest, CarriesOnAfterARestartAndTakesRepeatsOnce) {
  Beat("a");
  Submit({}, "request");
  Report(Beat("a").at(0).generation(), v1::OUTCOME_UNSPECIFIED, 3, 1);
  Restart();
  EXPECT_EQ(Submit({}, "request"), "1");
  EXPECT_EQ(Submit(), "2");
  EXPECT_EQ(Beat("a").at(0).generation(), first_);
  Report(first_, v1::OUTCOME_SUCCEEDED, 9, 2);
  Restart();
  EXPECT_EQ(First().progress().steps(), 9);
  EXPECT_EQ(History(), "started on 1 worker|event 1|event 2|");
}

TEST_F(ClusterTest, DoesNotMistakeAJobOfALostStateForANewOneWithItsId) {
  Submit();
  Beat("a");
  cluster_.reset();
  std::filesystem::remove(database());
  Restart();
  ASSERT_EQ(Submit(), "1");
  EXPECT_NE(Beat("a").at(0).generation(), first_);
  Report(first_, v1::OUTCOME_SUCCEEDED);
  Report(first_, v1::OUTCOME_FAILED);
  EXPECT_EQ(First().state(), v1::JOB_STATE_RUNNING);
}

TEST_F(ClusterTest, AnnouncesNothingThatItCouldNotStore) {
  Submit();
  const Database other = Must(Database::Open(database()));
  ASSERT_OK(other.Run(
      "CREATE TRIGGER full BEFORE INSERT ON jobs BEGIN SELECT RAISE(FAIL, 'no room'); END"));
  EXPECT_TRUE(Beat("a").empty());
  EXPECT_THAT(First().waiting_for(), HasSubstr("no room"));
  EXPECT_THAT(cluster_->Cancel("1"), FailsWith("no room"));
  ASSERT_OK(other.Run("DROP TRIGGER full"));
  EXPECT_EQ(Beat("a").size(), 1);
  EXPECT_EQ(First().recoveries(), 0);
}

TEST_F(ClusterTest, ListsNewestFirstInPages) {
  for (int i = 0; i < 5; ++i) Submit();
  v1::ListJobsRequest request;
  request.set_page_size(2);
  std::string seen;
  do {
    const v1::ListJobsResponse page = Must(cluster_->List(request));
    for (const v1::Job& job : page.jobs()) seen += job.id();
    seen += "|";
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  EXPECT_EQ(seen, "54|32|1|");
}

TEST_F(ClusterTest, RefusesADatabaseFromALaterVersion) {
  ASSERT_OK(Must(Database::Open(database())).Run("PRAGMA user_version = 2"));
  EXPECT_THAT(JobStore::Open(database()), FailsWith("has format 2"));
}

}  // namespace
}  // namespace lockstep::coordinator

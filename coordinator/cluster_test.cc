#include "coordinator/cluster.h"

#include <future>
#include <limits>

#include <google/protobuf/text_format.h>

#include "base/log.h"
#include "base/sha256.h"
#include "base/version.h"
#include "coordinator/admission.h"
#include "coordinator/sweeps.h"
#include "coordinator/webhooks.h"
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
    const Cluster::Options options = {
        10s, [&] { return now_; }, [&] { return date_offset_ + Seconds(now_.time_since_epoch()); }};
    cluster_ = Must(
        Cluster::Open(Must(history::JobStore::Open(database())), *artifacts_, metrics_, options));
  }

  std::string Submit(const std::vector<std::string>& settings = {},
                     const std::string& request_id = "") {
    v1::SubmitJobRequest request;
    *request.mutable_spec() = job::SmallJob(settings);
    request.set_request_id(request_id);
    return Must(cluster_->Submit(Must(Admit(request, {}, true)))).id();
  }

  // Returns the node's task, which has no job if it has none. Names that start with `s` are
  // servers.
  v1::Task Beat(const std::string& name, bool leaving = false) {
    v1::HeartbeatRequest request;
    v1::Node& node = *request.mutable_node();
    node.set_id(name);
    node.set_name(name);
    node.set_address(name + ":1");
    node.set_role(name[0] == 's' ? v1::NODE_ROLE_SERVER : v1::NODE_ROLE_WORKER);
    node.set_version(kVersion);
    request.set_leaving(leaving);
    // Without a revision it is answered at once.
    v1::HeartbeatResponse response;
    cluster_->Heartbeat(request, [&](auto answer) { response = Must(std::move(answer)); });
    return response.tasks().empty() ? v1::Task() : response.tasks(0);
  }

  void Pass(int seconds, const std::vector<std::string>& alive) {
    for (int i = 0; i < seconds; ++i) {
      now_ += 1s;
      for (const std::string& name : alive) Beat(name);
      cluster_->Tick();
    }
  }

  // `fields` is a TaskReport in text format.
  void Report(const v1::Task& task, const std::string& fields) {
    v1::TaskReport report;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(fields, &report));
    report.set_job(task.job());
    report.set_ticket(task.ticket());
    report.set_generation(task.generation());
    report.set_rank(task.rank());
    Must(cluster_->Report(report));
  }

  // Returns the first worker's task.
  v1::Task Ready(const std::vector<std::string>& workers, const std::string& device = "cpu") {
    for (const std::string& name : workers) {
      Report(Beat(name), "traits {key: 'device' value: '" + device + "'}");
    }
    return Beat(workers[0]);
  }

  // Uploads and reports a checkpoint, and returns its hash.
  std::string Save(const v1::Task& task, int steps, const std::string& more = "") {
    const std::string bytes = absl::StrCat(steps);
    std::string sha256 = Sha256().Add(bytes).Finish();
    const auto writer = Must(artifacts_->NewWriter());
    Must(writer->Append(bytes));
    Must(writer->Commit(sha256));
    Report(task, absl::StrCat("checkpoints {steps: ", steps, " sha256: '", sha256, "'}", more));
    return sha256;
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

  double date_offset_ = 0;
  TemporaryFolder folder_ = NewFolder();
  std::unique_ptr<ArtifactStore> artifacts_ =
      Must(OpenArtifactFolder(folder_.path() / "artifacts"));
  telemetry::Metrics metrics_{"coordinator"};
  Instant now_ = Now();
  std::unique_ptr<Cluster> cluster_;
};

constexpr char kSucceeded[] = "outcome: OUTCOME_SUCCEEDED progress {steps: 9}";
constexpr char kCrashed[] = "outcome: OUTCOME_INTERRUPTED failure {message: 'the cause'}";
constexpr char kSaved[] = "outcome: OUTCOME_SAVED";

TEST_F(ClusterTest, RunsTheQueueInOrderAsNodesAllow) {
  Submit({"workers.min=2", "sync=parameter_server"});
  Submit();
  EXPECT_EQ(First().waiting_for(), "2 workers; the cluster has 0");
  Beat("server");
  EXPECT_EQ(Beat("a").job(), "2");
  EXPECT_EQ(Beat("b").job(), "");
  EXPECT_EQ(Must(cluster_->Cancel("2", /*now=*/true)).state(), v1::JOB_STATE_CANCELLED);
  EXPECT_EQ(Ready({"a"}).generation(), 0);
  const v1::Task task = Ready({"b"});
  EXPECT_EQ(task.rank(), 1);
  EXPECT_EQ(task.generation(), Beat("server").generation());
  EXPECT_THAT(task.server_addresses(), testing::ElementsAre("server:1"));
  Report(Beat("a"), kSucceeded);
  EXPECT_EQ(Beat("server").job(), "");
  EXPECT_THAT(cluster_->Pause("1"), FailsWith("already ended"));
  EXPECT_THAT(cluster_->Get("3"), FailsWith("there is no job \"3\""));
}

TEST_F(ClusterTest, GoesOnWithoutASilentWorkerAndIgnoresItWhenItWakes) {
  Pass(1, {"a", "b"});
  Submit({"workers=2"});
  const v1::Task frozen = Ready({"a", "b"});
  const v1::Task before = Beat("b");
  Pass(10, {"b"});
  EXPECT_EQ(First().workers(), 2);
  Pass(1, {"b"});
  EXPECT_THAT(History(), HasSubstr("interrupted: worker a stopped sending heartbeats"));
  const v1::Task after = Beat("b");
  EXPECT_EQ(after.ticket(), before.ticket());
  EXPECT_GT(after.generation(), before.generation());
  EXPECT_EQ(after.rendezvous_address(), "b:1");

  EXPECT_FALSE(artifacts_->Contains(Save(frozen, 5, kSucceeded)));
  EXPECT_EQ(First().progress().steps(), 0);
  EXPECT_NE(Beat("a").ticket(), frozen.ticket());
  EXPECT_EQ(Ready({"a"}).rank(), 1);
  EXPECT_EQ(First().recoveries(), 1);
}

TEST_F(ClusterTest, SetsAWrongWorkerAsideForGoodAndGoesBackToTheCheckpoint) {
  Pass(1, {"a", "b", "c"});
  Submit({"workers=3", "shard_size=1"});
  const v1::Task first = Ready({"a", "b", "c"});
  const std::string sha256 = Save(first, 2);
  Report(first,
         "curve {steps: [2, 3] times: [1, 1] loss: [1, 1] learning_rate: [1, 1]}"
         "events {sequence: 1 evaluated {steps: 3}} progress {steps: 3}");
  const std::string blame =
      absl::StrCat("outcome: OUTCOME_DISAGREED disagreement {subject: 'it' settled: true tickets: ",
                   Beat("b").ticket(), "}");
  // It counts even if the generation has changed meanwhile, but only once.
  cluster_->HangUp("c");
  Report(first, blame);
  Report(first, blame);
  EXPECT_THAT(History(), HasSubstr("worker b got it wrong; set aside"));
  EXPECT_THAT(First().rollbacks(), testing::ElementsAre(2));
  EXPECT_EQ(First().progress().steps(), 2);
  v1::GetCurvesRequest request;
  request.set_id("1");
  const auto curves = Must(Must(history::JobStore::Open(database())).Curves(request));
  EXPECT_THAT(curves.curve().steps(), testing::ElementsAre(2));
  EXPECT_TRUE(curves.evaluations().empty());
  EXPECT_EQ(Beat("a").checkpoints(0).sha256(), sha256);
  EXPECT_NE(Beat("a").ticket(), first.ticket());

  Restart();
  Submit();
  Pass(2, {"a", "b"});
  EXPECT_EQ(Beat("b").job(), "");
}

TEST_F(ClusterTest, SavesAndWaitsWhenTooFewAreLeft) {
  Pass(1, {"a", "b"});
  Submit({"workers.min=2"});
  Ready({"a", "b"});
  cluster_->HangUp("a");
  ASSERT_TRUE(Beat("b").only_save());
  const std::string sha256 = Save(Beat("b"), 7, kSaved);
  EXPECT_EQ(First().waiting_for(), "2 workers; the cluster has 1");
  EXPECT_EQ(Beat("c").checkpoints(0).sha256(), sha256);
  EXPECT_FALSE(Ready({"b", "c"}).only_save());
  EXPECT_THAT(History(), HasSubstr("resuming from step 7 on 2 workers"));
}

TEST_F(ClusterTest, ReplaysFromTheNewestCheckpointWhenAServerIsLost) {
  Pass(1, {"a", "s1", "s2"});
  Submit({"sync=parameter_server", "checkpoint.keep=2"});
  const v1::Task before = Ready({"a"});
  const std::string oldest = Save(before, 1);
  Save(before, 2);
  Save(before, 3);
  EXPECT_FALSE(artifacts_->Contains(oldest));
  cluster_->HangUp("s1");
  const v1::Task after = Beat("a");
  EXPECT_NE(after.ticket(), before.ticket());
  EXPECT_EQ(after.checkpoints(0).steps(), 3);
  EXPECT_THAT(after.server_addresses(), testing::ElementsAre("s2:1"));
}

TEST_F(ClusterTest, LetsAWorkerGoAtOnceUnlessItHasTheLastCopy) {
  Pass(1, {"a", "b"});
  Submit({"workers=2"});
  Ready({"a", "b"});
  EXPECT_EQ(Beat("a", /*leaving=*/true).job(), "");
  const v1::Task last = Beat("b", /*leaving=*/true);
  ASSERT_TRUE(last.only_save());
  Save(last, 4, kSaved);
  EXPECT_EQ(First().state(), v1::JOB_STATE_QUEUED);
  EXPECT_EQ(First().recoveries(), 0);
}

TEST_F(ClusterTest, PausesWhenOutOfTimeAndStartsTheClockAgainOnResume) {
  Beat("a");
  Submit({"max_seconds=5"});
  for (const int steps : {1, 2}) {
    Ready({"a"});
    Pass(4, {"a"});
    EXPECT_FALSE(Beat("a").only_save());
    Pass(2, {"a"});
    EXPECT_EQ(First().state(), v1::JOB_STATE_RUNNING);
    Save(Beat("a"), steps, kSaved);
    Restart();
    Pass(9, {"a"});
    EXPECT_EQ(First().state(), v1::JOB_STATE_PAUSED);
    EXPECT_TRUE(First().out_of_time());
    EXPECT_FALSE(Must(cluster_->Resume("1")).out_of_time());
  }
}

TEST_F(ClusterTest, MixesDevicesOnlyInAJobThatGivesTheGuaranteeUp) {
  Pass(1, {"a", "b", "c"});
  for (const bool reproducible : {true, false}) {
    const std::string id =
        Submit({"workers=3", "shard_size=8", reproducible ? "seed=0" : "reproducible=no"});
    Ready({"a"}, "gpu");
    EXPECT_EQ(Ready({"b", "c"}).workers(), reproducible ? 2 : 3);
    EXPECT_EQ(Beat("a").job().empty(), reproducible);
    Must(cluster_->Cancel(id, /*now=*/true));
  }
  EXPECT_THAT(History(),
              HasSubstr("worker a cannot take part: its device is gpu, but the job's is cpu"));
}

TEST_F(ClusterTest, StartsWithoutAWorkerThatHangsAsItGetsReady) {
  Pass(1, {"a", "b"});
  Submit({"workers={min: 1, max: 2}"});
  Pass(100, {"a", "b"});
  Ready({"a"});
  Pass(59, {"a", "b"});
  EXPECT_EQ(Beat("a").generation(), 0);
  Pass(3, {"a", "b"});
  EXPECT_GT(Beat("a").generation(), 0);
  EXPECT_EQ(First().workers(), 1);
  EXPECT_EQ(Ready({"b"}).workers(), 2);
}

TEST_F(ClusterTest, FailsAJobWhoseOnlyWorkerNeverGetsReady) {
  Beat("a");
  Submit();
  Pass(3 * 3600, {"a"});
  // Its successor has all of the time again.
  Beat("b");
  Must(cluster_->Leave("a"));
  Pass(6 * 3600 - 5, {"b"});
  EXPECT_EQ(Beat("b").job(), "1");
  Pass(10, {"b"});
  EXPECT_EQ(First().state(), v1::JOB_STATE_FAILED);
  EXPECT_THAT(First().failure().message(), HasSubstr("can it read the data? (worker b)"));
}

TEST_F(ClusterTest, MovesAJobWithACheckpointAwayFromAWorkerThatNeverGetsReady) {
  Beat("a");
  Submit();
  Save(Ready({"a"}), 3);
  Must(cluster_->Leave("a"));
  Pass(6 * 3600 + 5, {"b"});
  EXPECT_EQ(First().state(), v1::JOB_STATE_QUEUED);
  Pass(1, {"b", "c"});
  EXPECT_EQ(Beat("b").job(), "");
  EXPECT_GT(Ready({"c"}).generation(), 0);
}

TEST_F(ClusterTest, TakesItsWorkersFromAJobThatHangsAsItSaves) {
  Beat("a");
  Submit();
  Save(Ready({"a"}), 3);
  Must(cluster_->Pause("1"));
  Pass(899, {"a"});
  EXPECT_TRUE(Beat("a").only_save());
  Pass(3, {"a"});
  EXPECT_EQ(Beat("a").job(), "");
  EXPECT_THAT(History(), HasSubstr("given up|paused, with a checkpoint of step 3"));
}

TEST(Transition, LeavesAJobFailedThatAnEarlierWithdrawalFailed) {
  v1::JobRecord record;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      "job {state: JOB_STATE_RUNNING} candidates {node {id: 'a'} failure {message: 'no data'}}"
      "candidates {node {id: 'b'}}",
      &record));
  *record.mutable_job()->mutable_spec() = job::SmallJob({});
  Transition transition(record);
  for (const char* node : {"b", "a"}) transition.Withdraw(node, "leaves");
  EXPECT_EQ(transition.record().job().state(), v1::JOB_STATE_FAILED);
}

TEST(Resubmission, KeepsTheMemoryRequirementOnlyIfNothingThatAffectsItChanged) {
  v1::JobRecord earlier;
  *earlier.mutable_job()->mutable_spec() = job::SmallJob({"shard_size=8"});
  earlier.set_worker_bytes(int64_t{20} << 30);
  const auto bytes_with = [&](const char* setting) {
    v1::ResubmitJobRequest request;
    request.add_settings(setting);
    return Must(Admit(Must(Resubmission(request, earlier)), {}, true)).worker_bytes();
  };
  for (const char* setting : {"optimizer.lr=0.5", "seed=7", "epochs=9", "name=again"})
    EXPECT_EQ(bytes_with(setting), earlier.worker_bytes()) << setting;
  for (const char* setting : {"shard_size=4", "eval.batch_size=3", "workers=2"})
    EXPECT_LT(bytes_with(setting), 1 << 30) << setting;
}

TEST_F(ClusterTest, BlamesNoNodeForItsOwnPause) {
  Beat("a");
  Submit();
  Ready({"a"});
  now_ += 60s;
  cluster_->HangUp("a");
  cluster_->Tick();
  cluster_->HangUp("a");
  EXPECT_EQ(First().recoveries(), 0);
}

TEST_F(ClusterTest, GivesUpOnAJobThatKeepsCrashingAtOneStep) {
  Pass(1, {"a", "b"});
  Submit({"workers=2"});
  for (int attempt = 0; attempt < 4; ++attempt) {
    const v1::Task first = Ready({"a", "b"});
    const v1::Task second = Beat("b");
    Report(first, absl::StrCat("progress {steps: 7} ", kCrashed));
    Report(second, kCrashed);
  }
  EXPECT_EQ(First().state(), v1::JOB_STATE_FAILED);
  EXPECT_THAT(First().failure().message(), HasSubstr("the last time, the cause (worker b)"));

  Submit();
  for (int attempt = 0; attempt < 3; ++attempt) Report(Beat("a"), kCrashed);
  EXPECT_THAT(Must(cluster_->Get("2")).failure().message(), HasSubstr("before it was ready"));
}

TEST_F(ClusterTest, CarriesOnAfterARestartAndTakesRepeatsOnce) {
  Beat("a");
  Submit({}, "request");
  const v1::Task task = Ready({"a"});
  const std::string first = "events {sequence: 1 note: 'event 1'} ";
  Report(task, first);
  Restart();
  EXPECT_EQ(Submit({}, "request"), "1");
  EXPECT_EQ(Submit(), "2");
  EXPECT_EQ(Beat("a").generation(), task.generation());
  Report(task, first + "events {sequence: 2 note: 'event 2'} " + kSucceeded);
  Restart();
  EXPECT_EQ(First().progress().steps(), 9);
  EXPECT_EQ(History(), "started on 1 worker|event 1|event 2|");
}

TEST_F(ClusterTest, DoesNotMistakeAJobOfALostStateForANewOneWithItsId) {
  Submit();
  const v1::Task old = Ready({"a"});
  cluster_.reset();
  std::filesystem::remove(database());
  Restart();
  ASSERT_EQ(Submit(), "1");
  EXPECT_NE(Ready({"a"}).ticket(), old.ticket());
  Report(old, kSucceeded);
  Report(old, "outcome: OUTCOME_FAILED");
  EXPECT_EQ(First().state(), v1::JOB_STATE_RUNNING);
}

TEST_F(ClusterTest, AnnouncesNothingThatItCouldNotStore) {
  Submit();
  const history::Database other = Must(history::Database::Open(database()));
  ASSERT_OK(other.Run(
      "CREATE TRIGGER full BEFORE INSERT ON jobs BEGIN SELECT RAISE(FAIL, 'no room'); END"));
  EXPECT_EQ(Beat("a").job(), "");
  EXPECT_THAT(First().waiting_for(), HasSubstr("no room"));
  EXPECT_THAT(cluster_->Cancel("1", /*now=*/true), FailsWith("no room"));
  ASSERT_OK(other.Run("DROP TRIGGER full"));
  EXPECT_EQ(Beat("a").job(), "1");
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
  ASSERT_OK(Must(history::Database::Open(database())).Run("PRAGMA user_version = 99"));
  EXPECT_THAT(history::JobStore::Open(database()), FailsWith("has format 99"));
}

TEST_F(ClusterTest, HoldsAHeartbeatUntilThereIsNewsOrASecondHasPassed) {
  v1::HeartbeatRequest request;
  request.mutable_node()->set_id("a");
  request.mutable_node()->set_role(v1::NODE_ROLE_WORKER);
  request.mutable_node()->set_version(kVersion);
  std::vector<int> answers;
  const auto beat = [&] {
    cluster_->Heartbeat(request, [&](const absl::StatusOr<v1::HeartbeatResponse>& answer) {
      answers.push_back(answer->tasks_size());
      request.set_revision(answer->revision());
    });
  };
  beat();
  beat();
  EXPECT_THAT(answers, testing::ElementsAre(0));
  Pass(1, {});
  beat();
  Submit();
  EXPECT_THAT(answers, testing::ElementsAre(0, 0, 1));
}

TEST_F(ClusterTest, SetsASlotAsideThatFailsJobAfterJob) {
  for (int job = 1; job <= 3; ++job) {
    Beat("a");
    const std::string id = Submit();
    Report(Ready({"a"}), "outcome: OUTCOME_INTERRUPTED");
    Must(cluster_->Cancel(id, /*now=*/true));
  }
  const std::string id = Submit();
  EXPECT_EQ(cluster_->Nodes().nodes(0).unavailable(), "set aside");
  Pass(599, {"a"});
  EXPECT_EQ(Beat("a").job(), "");
  Pass(2, {"a"});
  EXPECT_EQ(Beat("a").job(), id);
}

TEST_F(ClusterTest, KeepsAMarkAcrossARestart) {
  v1::MarkNodesRequest request;
  request.set_target("a");
  request.set_drained(true);
  request.add_labels("zone=a");
  EXPECT_THAT(cluster_->Mark(request), FailsWith("there is no machine or node"));
  Beat("a");
  ASSERT_OK(cluster_->Mark(request).status());
  Restart();
  Submit({"workers.labels=[zone]"});
  EXPECT_EQ(Beat("a").job(), "");
  request.set_drained(false);
  ASSERT_OK(cluster_->Mark(request).status());
  EXPECT_EQ(Beat("a").job(), "1");
}

TEST_F(ClusterTest, RemovesAnArtifactOnlyOnceNoJobHasHadAUseForItForADay) {
  Beat("a");
  Submit();
  const std::string used = Save(Ready({"a"}), 5);
  const std::string orphan = Sha256().Finish();
  Must(Must(artifacts_->NewWriter())->Commit(orphan));
  auto store = Must(history::JobStore::Open(database()));
  GarbageCollector collector(store, *artifacts_, 0);
  collector.Collect(UnixSeconds() + 23 * 3600);
  EXPECT_TRUE(artifacts_->Contains(orphan));
  collector.Collect(UnixSeconds() + 25 * 3600);
  EXPECT_THAT(artifacts_->List(), testing::ElementsAre(used));
}

TEST_F(ClusterTest, KeepsATimeLimitAndItsNodesWhenTheDateJumps) {
  Beat("a");
  Submit({"max_seconds=100"});
  Ready({"a"});
  for (const double jump : {3e7, -5e6}) {
    date_offset_ += jump;
    Pass(45, {"a"});
    Restart();
    EXPECT_FALSE(Beat("a").only_save()) << jump;
  }
  Pass(11, {"a"});
  EXPECT_TRUE(Beat("a").only_save());
}

TEST_F(ClusterTest, DeletesNothingEarlyWhenTheDateJumps) {
  constexpr double kDay = 86400;
  Must(cluster_->Cancel(Submit(), /*now=*/true));
  Must(Must(artifacts_->NewWriter())->Commit(Sha256().Finish()));
  auto store = Must(history::JobStore::Open(database()));
  GarbageCollector collector(store, *artifacts_, 7 * kDay);
  const double next_year = UnixSeconds() + 365 * kDay;
  collector.AllowForJump(365 * kDay, next_year);
  collector.Collect(next_year);
  EXPECT_THAT(artifacts_->List(), testing::SizeIs(1));
  collector.Collect(next_year + 6 * kDay);
  EXPECT_OK(store.Find("1").status());
  collector.Collect(next_year + 8 * kDay);
  EXPECT_THAT(store.Find("1"), FailsWith("1"));
}

TEST_F(ClusterTest, WakesAWatcherForEachKindOfChangeToItsJob) {
  v1::WatchJobRequest request;
  request.set_id(Submit({"workers.min=2"}));
  request.set_after_sequence(std::numeric_limits<int64_t>::max());
  const auto watch = [&](const std::function<void()>& change) {
    auto update = std::async(std::launch::async,
                             [&, seen = First()] { return cluster_->Await(request, seen, 20s); });
    EXPECT_EQ(update.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
    change();
    EXPECT_EQ(update.wait_for(10s), std::future_status::ready);
    return update.get();
  };
  v1::AnnotateJobRequest notes;
  notes.set_id("1");
  notes.set_notes("new");
  EXPECT_EQ(Must(watch([&] { Must(cluster_->Annotate(notes)); })).job().notes(), "new");
  EXPECT_THAT(Must(watch([&] { Beat("a"); })).job().waiting_for(), HasSubstr("has 1"));
  EXPECT_EQ(Must(watch([&] { Beat("b"); })).job().state(), v1::JOB_STATE_RUNNING);
  EXPECT_THAT(watch([&] { cluster_->Close(); }), FailsWith("is stopping"));
}

using CoordinatorLimits = ClusterTest;

TEST_F(CoordinatorLimits, UnfinishedJobs) {
  // They are paused and stored directly, which is quicker than submitting them.
  auto store = Must(history::JobStore::Open(database(), /*durable=*/false));
  v1::JobRecord record;
  record.mutable_job()->set_state(v1::JOB_STATE_PAUSED);
  for (int id = 1; id < 20'000; ++id) {
    record.mutable_job()->set_id(absl::StrCat(id));
    Must(store.Save(id, record, {}));
  }
  Restart();
  EXPECT_EQ(Submit({}, "last"), "20000");
  const absl::Status refused = cluster_->Submit({}).status();
  EXPECT_TRUE(absl::IsResourceExhausted(refused));
  EXPECT_THAT(refused, FailsWith("the queue is full, with 20,000 jobs"));
  // A retry is not another job.
  EXPECT_EQ(Submit({}, "last"), "20000");
  Must(cluster_->Cancel("20000", /*now=*/true));
  EXPECT_EQ(Submit(), "20001");
}

TEST_F(CoordinatorLimits, UnfinishedSweeps) {
  const auto sweeps =
      Must(Sweeps::Open(Must(history::JobStore::Open(database(), /*durable=*/false)), *cluster_));
  v1::SweepSpec spec;
  spec.set_job("/job.yaml");
  v1::SweepParameter& seed = *spec.add_parameters();
  seed.set_key("seed");
  seed.mutable_values()->add_values("1");
  for (int i = 0; i < 256; ++i) Must(sweeps->Create(spec, ""));
  const absl::Status refused = sweeps->Create(spec, "").status();
  EXPECT_TRUE(absl::IsResourceExhausted(refused));
  EXPECT_THAT(refused, FailsWith("256 sweeps have not ended"));
  Must(sweeps->Cancel("1"));
  sweeps->Tick(Now());
  EXPECT_OK(sweeps->Create(spec, "").status());
}

TEST_F(CoordinatorLimits, TheSizeOfASubmission) {
  v1::SubmitJobRequest request;
  *request.mutable_spec() = job::SmallJob();
  request.set_request_id(std::string(250 << 10, 'x'));
  EXPECT_OK(Admit(request, {}, false).status());
  request.set_request_id(std::string(256 << 10, 'x'));
  EXPECT_THAT(Admit(request, {}, false), FailsWith("the job is over the limit of 256"));
}

TEST_F(CoordinatorLimits, TagsInOneCall) {
  v1::AnnotateJobRequest request;
  request.set_id(Submit());
  for (int i = 0; i < 1000; ++i) request.add_remove_tags("old");
  EXPECT_OK(cluster_->Annotate(request).status());
  request.add_add_tags("new");
  EXPECT_THAT(cluster_->Annotate(request), FailsWith("add or remove at most 1000"));
}

TEST_F(CoordinatorLimits, TagsAndNotesOfAJob) {
  v1::AnnotateJobRequest request;
  request.set_id(Submit());
  for (int i = 10; i < 42; ++i) request.add_add_tags(absl::StrCat(i, std::string(62, 'x')));
  request.set_notes(std::string(16 << 10, 'x'));
  EXPECT_OK(cluster_->Annotate(request).status());
  request.mutable_notes()->push_back('x');
  EXPECT_THAT(cluster_->Annotate(request), FailsWith("notes: are over the limit of 16"));
  request.set_add_tags(0, "another");
  EXPECT_THAT(cluster_->Annotate(request), FailsWith("a job can have at most 32"));
  request.set_add_tags(0, std::string(65, 'x'));
  EXPECT_THAT(cluster_->Annotate(request), FailsWith("expected 1 to 64 bytes"));
}

TEST_F(CoordinatorLimits, Webhooks) {
  std::vector<std::string> given(32);
  for (size_t i = 0; i < given.size(); ++i)
    given[i] = absl::StrCat("hook", i, "=http://hook.invalid");
  EXPECT_OK(ParseWebhooks(given).status());
  given.emplace_back("another=http://hook.invalid");
  EXPECT_THAT(ParseWebhooks(given), FailsWith("the limit is 32"));
}

TEST_F(CoordinatorLimits, AnOnnxFileOfVeryManyEntriesIsRefusedBeforeItIsParsed) {
  // A file of so many empty operator sets, and no graph.
  const auto check = [&](size_t entries) {
    std::string file(2 * entries, '\0');
    for (size_t i = 0; i < file.size(); i += 2) file[i] = '\x42';
    v1::JobRecord record;
    record.mutable_job()->mutable_spec()->mutable_model()->set_onnx("/model.onnx");
    record.set_start_weights_sha256(Sha256().Add(file).Finish());
    const auto writer = Must(artifacts_->NewWriter());
    Must(writer->Append(file));
    Must(writer->Commit(record.start_weights_sha256()));
    return CheckUploadedModel(record, *artifacts_);
  };
  EXPECT_THAT(check(10), FailsWith("is not an ONNX file, or is cut short"));
  EXPECT_THAT(check(1'000'001), FailsWith("over 1,000,000 nodes, attributes and other entries"));
}

}  // namespace
}  // namespace lockstep::coordinator

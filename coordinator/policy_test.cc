#include "coordinator/policy.h"

#include <deque>

#include "job/testing.h"

namespace lockstep::coordinator {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class ScheduleTest : public testing::Test {
 protected:
  // A worker for each letter, which names its machine. Capitals listen on the network.
  void Have(std::string_view workers, int servers) {
    for (const char machine : workers) {
      v1::Node& node = nodes_.emplace_back();
      node.set_id(absl::StrCat(nodes_.size()));
      node.set_network_stack(std::string(1, machine));
      node.set_on_loopback(machine >= 'a');
      supply_.idle_workers.push_back(&node);
    }
    for (int i = 0; i < servers; ++i) supply_.servers.push_back(&nodes_.emplace_back());
  }

  v1::JobRecord& Queue(std::vector<std::string> settings) {
    settings.insert(settings.begin(), "shard_size=16");
    v1::JobRecord& record = records_.emplace_back();
    *record.mutable_job()->mutable_spec() = job::SmallJob(settings);
    record.mutable_job()->set_state(v1::JOB_STATE_QUEUED);
    jobs_.push_back(&record);
    return record;
  }

  // On the first idle worker.
  void Start(const std::vector<std::string>& settings) {
    v1::JobRecord& record = Queue(settings);
    record.mutable_job()->set_state(v1::JOB_STATE_RUNNING);
    *record.add_members()->mutable_node() =
        *supply_.busy_workers.emplace_back(supply_.idle_workers[0]);
    supply_.idle_workers.erase(supply_.idle_workers.begin());
  }

  // Each as "workers+servers why".
  std::vector<std::string> Verdicts() const {
    std::vector<std::string> lines;
    for (const Verdict& verdict : Schedule(jobs_, supply_)) {
      lines.push_back(
          absl::StrCat(verdict.workers.size(), "+", verdict.servers.size(), " ", verdict.why));
    }
    return lines;
  }

 private:
  std::deque<v1::Node> nodes_;
  std::deque<v1::JobRecord> records_;
  std::vector<const v1::JobRecord*> jobs_;
  Supply supply_;
};

TEST_F(ScheduleTest, GivesAServerOnlyToThoseWhoAskForOne) {
  Have("aaaa", 1);
  for (const char* setting : {"workers=1", "sync=parameter_server", "workers=3"}) Queue({setting});
  EXPECT_THAT(Verdicts(), ElementsAre("1+0 ", "1+1 ", "2+0 "));
}

TEST_F(ScheduleTest, UsesNoMoreWorkersThanShardsUnlessAsynchronous) {
  Have("aaaaaaaaaa", 1);
  Queue({"workers.min=9"});
  Queue({"workers=9", "sync.mode=async"});
  EXPECT_THAT(Verdicts(), ElementsAre(StartsWith("4+0 a batch has 4"), "6+1 "));
}

TEST_F(ScheduleTest, StartsAJobWholeOrNotAtAllAndKeepsItsTurn) {
  Have("aaa", 0);
  for (const char* setting : {"workers.min=2", "workers.min=2", "workers=1"}) Queue({setting});
  EXPECT_THAT(Verdicts(), ElementsAre("2+0 ", "0+0 2 idle workers", "0+0 an earlier job to start"));
}

TEST_F(ScheduleTest, PassesOverJobsThatTheClusterCannotRun) {
  Have("aa", 0);
  Queue({"workers.min=3"});
  Queue({"sync=parameter_server"});
  (*Queue({"workers.min=2"}).mutable_refusals())["1"] = "it differs";
  (*Queue({"workers=2"}).mutable_refusals())["1"] = "it differs";
  EXPECT_THAT(Verdicts(), ElementsAre("0+0 3 workers; the cluster has 2",
                                      "0+0 1 parameter server; the cluster has 0",
                                      "0+0 2 workers; the cluster has 2, but it differs", "1+0 "));
}

TEST_F(ScheduleTest, GrowsAJobOnlyWithWorkersThatTheQueueDoesNotWant) {
  Have("aaaab", 0);
  Start({"workers=4"});
  EXPECT_THAT(Verdicts(), ElementsAre("3+0 "));
  Queue({});
  EXPECT_THAT(Verdicts(), ElementsAre("2+0 ", "1+0 "));
  Queue({"workers.min=4"});
  EXPECT_THAT(Verdicts(), ElementsAre("0+0 ", "1+0 ", "0+0 4 idle workers"));
}

TEST_F(ScheduleTest, PutsOnlyWorkersThatCanMeetInAnAllreduce) {
  Have("abCD", 0);
  Queue({"workers.min=3"});
  Queue({"workers=3"});
  EXPECT_THAT(Verdicts(), ElementsAre(StartsWith("0+0 more workers that can reach each other"),
                                      StartsWith("2+0 the job could use more workers")));
  Have("", 1);
  EXPECT_THAT(Verdicts()[0], HasSubstr("3+1 using parameter servers"));
}

}  // namespace
}  // namespace lockstep::coordinator

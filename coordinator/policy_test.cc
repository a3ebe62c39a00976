#include "coordinator/policy.h"

#include <deque>

#include "coordinator/demand.h"
#include "job/testing.h"

namespace lockstep::coordinator {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// A cluster that does what the policy says.
class ScheduleTest : public testing::Test {
 protected:
  // A worker for each letter, which names its machine. Capitals listen on the network.
  v1::Node& Have(std::string_view workers, int servers = 0) {
    for (int i = 0; i < servers; ++i) supply_.servers.push_back(&NewNode());
    for (const char machine : workers) {
      v1::Node& node = NewNode();
      node.set_machine(std::string(1, machine));
      node.set_network_stack(node.machine());
      node.set_on_loopback(machine >= 'a');
      supply_.workers.push_back(&node);
    }
    return nodes_.back();
  }

  v1::JobRecord& Queue(std::vector<std::string> settings) {
    settings.insert(settings.begin(), "shard_size=8");
    v1::JobRecord& record = records_.emplace_back();
    v1::Job& job = *record.mutable_job();
    *job.mutable_spec() = job::SmallJob(settings);
    job.set_id(absl::StrCat(records_.size()));
    Enter(v1::JOB_STATE_QUEUED, record);
    jobs_.push_back(&record);
    return record;
  }

  void Enter(v1::JobState state, v1::JobRecord& record) {
    record.mutable_job()->set_state(state);
    record.mutable_job()->set_state_since(++clock_);
    record.clear_members();
    record.clear_servers();
    record.clear_after_saving();
  }

  void Run(const std::vector<std::string>& settings) {
    Queue(settings);
    Round();
  }

  // Each verdict as "workers+servers why", or "-released why", or "out why".
  std::vector<std::string> Round() {
    std::vector<std::string> lines;
    const std::vector<Decision> decisions = Schedule(jobs_, supply_);
    for (size_t i = 0; i < jobs_.size(); ++i) {
      const Decision& it = decisions[i];
      lines.push_back(it.preempt ? "out " + it.why
                      : it.released.empty()
                          ? absl::StrCat(it.workers.size(), "+", it.servers.size(), " ", it.why)
                          : absl::StrCat("-", it.released.size(), " ", it.why));
      Follow(it, *jobs_[i]);
    }
    return lines;
  }

  void Follow(const Decision& decision, v1::JobRecord& record) {
    if (decision.preempt) record.set_after_saving(v1::JOB_STATE_QUEUED);
    if (!decision.workers.empty() && record.members().empty()) {
      Enter(v1::JOB_STATE_RUNNING, record);
      record.set_backfilled(decision.backfilled);
      record.set_device_kind(decision.device_kind);
    }
    for (const v1::Node* node : decision.workers) *record.add_members()->mutable_node() = *node;
    for (const v1::Node* node : decision.servers) *record.add_servers() = *node;
    for (const v1::Node* node : decision.released) {
      erase_if(*record.mutable_members(),
               [&](const v1::Member& it) { return it.node().id() == node->id(); });
    }
  }

  void FinishSaving() {
    for (v1::JobRecord* record : jobs_) {
      if (record->after_saving() == v1::JOB_STATE_QUEUED) Enter(v1::JOB_STATE_QUEUED, *record);
    }
  }

  static std::string Machines(const v1::JobRecord& record) {
    std::string machines;
    for (const v1::Member& member : record.members()) machines += member.node().machine();
    return machines;
  }

  v1::Node& NewNode() {
    nodes_.emplace_back().set_id(absl::StrCat(nodes_.size()));
    return nodes_.back();
  }

  std::deque<v1::Node> nodes_;
  std::deque<v1::JobRecord> records_;
  std::vector<v1::JobRecord*> jobs_;
  Supply supply_;
  double clock_ = 0;
};

TEST_F(ScheduleTest, GivesAServerOnlyToThoseWhoAskForOne) {
  Have("aaaa", 1);
  for (const char* setting : {"workers=1", "sync=parameter_server", "workers=3"}) Queue({setting});
  EXPECT_THAT(Round(), ElementsAre("1+0 ", "1+1 ", "2+0 "));
}

TEST_F(ScheduleTest, UsesNoMoreWorkersThanShardsUnlessAsynchronous) {
  Have("aaaaaaaaaa", 1);
  Queue({"workers.min=9", "shard_size=16"});
  Queue({"workers=9", "shard_size=16", "sync.mode=async"});
  EXPECT_THAT(Round(), ElementsAre(StartsWith("4+0 a batch has 4"), "6+1 "));
}

TEST_F(ScheduleTest, SaysWhatTheClusterLacks) {
  Have("a").set_memory_bytes(1 << 20);
  Have("a").set_why_no_gpu("there is no driver");
  nodes_[0].set_why_no_gpu("there is no driver");
  Queue({"workers.min=3"});
  Queue({"sync=parameter_server"});
  (*Queue({"workers.min=2"}).mutable_refusals())["1"] = "it differs";
  Queue({"device=cuda"});
  Queue({"workers.labels=[ssd]"});
  Queue({"workers.min=2"}).set_worker_bytes(2 << 20);
  EXPECT_THAT(Round(), ElementsAre("0+0 3 workers; the cluster has 2",
                                   "0+0 1 parameter server; the cluster has 0",
                                   "0+0 2 workers; the cluster has 1, since it differs",
                                   HasSubstr("there is no driver"),
                                   "0+0 1 worker with the label ssd; the cluster has 0",
                                   HasSubstr("needs 2.0 MiB on each")));
}

TEST_F(ScheduleTest, KeepsAJobOnOneKindOfDeviceAndSparesGpus) {
  for (const char* model : {"H100", "A100", "A100"}) Have("a").mutable_gpu()->set_model(model);
  Have("a").add_labels("zone=a");
  const v1::JobRecord& plain = Queue({"device=cpu"});
  Queue({"workers={max: 4, gpu: h100}"});
  Queue({"workers.min=3"});
  Queue({"workers.max=4"});
  EXPECT_THAT(Round(), ElementsAre("1+0 ", "1+0 ", HasSubstr("has 2 of one kind"), "2+0 "));
  EXPECT_FALSE(plain.members(0).node().has_gpu());
}

TEST_F(ScheduleTest, WaitsForAServerWithRoom) {
  Have("aa", 1);
  nodes_[0].set_memory_bytes(3 << 20);
  for (int i = 0; i < 2; ++i) Queue({"sync=parameter_server"}).set_server_bytes(2 << 20);
  EXPECT_THAT(Round(), ElementsAre("1+1 ", "0+0 1 parameter server with 2.0 MiB of memory free"));
}

TEST_F(ScheduleTest, KeepsAServersMemoryAndTheWorkersForTheJobThatWaits) {
  Have("aaa", 1);
  nodes_[0].set_memory_bytes(4 << 20);
  Queue({"sync=parameter_server"}).set_server_bytes(8 << 20);
  Queue({"sync=parameter_server"}).set_server_bytes(2 << 20);
  Queue({"sync=parameter_server", "workers.min=3"}).set_server_bytes(4 << 20);
  Queue({"sync=parameter_server"}).set_server_bytes(1 << 20);
  Queue({});
  const auto waits = HasSubstr("of memory free");
  EXPECT_THAT(Round(), ElementsAre(testing::EndsWith("of memory"), "1+1 ", waits, waits, "1+0 "));
  jobs_.erase(jobs_.begin(), jobs_.begin() + 2);
  EXPECT_THAT(Round(), ElementsAre(HasSubstr("giving up"), waits, StartsWith("out")));
  FinishSaving();
  EXPECT_EQ(Round()[0], "3+1 ");
}

TEST_F(ScheduleTest, KeepsAServersMemoryForAJobThatWaitsForWorkers) {
  Have("abc", 1);
  nodes_[0].set_memory_bytes(4 << 20);
  Run({});
  // Its workers cannot meet, so it needs the server too.
  Queue({"workers.min=3"}).set_server_bytes(3 << 20);
  for (int i = 0; i < 2; ++i) Queue({"sync=parameter_server"}).set_server_bytes(1 << 20);
  EXPECT_THAT(Round(),
              ElementsAre("0+0 ", "0+0 3 idle workers", "1+1 ", HasSubstr("of memory free")));
}

TEST_F(ScheduleTest, PacksAJobOntoFewMachines) {
  Have("ABCDBCDCDD");
  for (const char* setting : {"workers.min=3", "workers=2", "workers.min=5"}) Run({setting});
  EXPECT_EQ(Machines(records_[0]), "CCC");
  EXPECT_EQ(Machines(records_[1]), "BB");
  EXPECT_EQ(Machines(records_[2]), "DDDDA");
}

TEST_F(ScheduleTest, PutsOnlyWorkersThatCanMeetInAnAllreduce) {
  Have("abCD");
  Queue({"workers.min=3"});
  Queue({"workers=3"});
  EXPECT_THAT(Round(), ElementsAre(StartsWith("0+0 more workers that can reach each other"),
                                   StartsWith("2+0 the job could use more workers")));
  Have("e", 1);
  EXPECT_THAT(Round()[0], HasSubstr("3+1 using parameter servers"));
}

TEST_F(ScheduleTest, GrowsAJobOnlyWithWorkersThatTheQueueDoesNotWant) {
  Have("a");
  Run({"workers=4"});
  Queue({"workers.min=3"});
  Have("aa");
  EXPECT_THAT(Round(), ElementsAre("0+0 ", "0+0 3 idle workers"));
  jobs_.pop_back();
  EXPECT_THAT(Round(), ElementsAre("2+0 "));
}

TEST_F(ScheduleTest, AHigherPriorityShrinksBeforeItPreemptsAndTakesNothingInVain) {
  Have("aaaaaa");
  Run({"workers.min=2"});
  Run({"workers=3"});
  Run({"priority=5"});
  Queue({"priority=1", "workers.min=6"});
  EXPECT_THAT(Round(), ElementsAre("0+0 ", "0+0 ", "0+0 ", "0+0 6 idle workers"));
  records_[3].mutable_job()->mutable_spec()->mutable_workers()->set_min(2);
  EXPECT_THAT(Round(),
              ElementsAre("0+0 ", "-2 making room for job 4", "0+0 ", HasSubstr("giving up")));
  EXPECT_EQ(Round()[3], "2+0 ");
  Queue({"priority=1", "workers.min=2"});
  EXPECT_THAT(Round(), ElementsAre(StartsWith("out"), StartsWith("out"), "0+0 ", "0+0 ",
                                   HasSubstr("giving up")));
  EXPECT_THAT(Round()[4], HasSubstr("giving up"));
  FinishSaving();
  EXPECT_EQ(Round()[4], "2+0 ");
}

TEST_F(ScheduleTest, SharesBetweenProjects) {
  Have("aaaaaa");
  Run({"project=greedy", "workers=6"});
  for (int i = 0; i < 6; ++i) Queue({"project=late"});
  for (int i = 0; i < 3; ++i) Round();
  EXPECT_EQ(records_[0].members_size(), 3);
  EXPECT_EQ(std::ranges::count(records_, 1, &v1::JobRecord::members_size), 3);
}

TEST_F(ScheduleTest, BackfillsWithoutDelayingTheJobThatWaits) {
  Have("aaa");
  Run({"workers.min=2"});
  Queue({"workers.min=3"});
  Queue({});
  EXPECT_THAT(Round(), ElementsAre("0+0 ", "0+0 3 idle workers", "1+0 "));
  jobs_.erase(jobs_.begin());
  EXPECT_THAT(Round(), ElementsAre(HasSubstr("giving up"), "out making room for job 2"));
  FinishSaving();
  EXPECT_THAT(Round(), ElementsAre("3+0 ", "0+0 1 idle worker"));
}

TEST_F(ScheduleTest, SharesABackfilledJobsWorkersOnceTheJobThatItJumpedHasGone) {
  Have("aaaaaaaa");
  Run({"project=a", "workers.min=6"});
  Run({"project=d", "workers.min=4"});
  // These never start, so nothing jumps them.
  Queue({"sync=parameter_server"});
  Queue({"workers.labels=[ssd]"});
  const v1::JobRecord& backfilled = Queue({"project=b", "workers=8"});
  Round();
  ASSERT_TRUE(backfilled.backfilled());
  jobs_.erase(jobs_.begin(), jobs_.begin() + 2);
  Round();
  ASSERT_EQ(backfilled.members_size(), 8);
  Queue({"project=c"});
  EXPECT_EQ(Round()[2], "-1 making room for job 6");
  EXPECT_EQ(Round()[3], "1+0 ");
}

// Jobs of all sizes, projects and priorities keep coming for a while, as fast as they can be done.
TEST_F(ScheduleTest, InSimulationNoWorkerIsSharedOrWastedAndNoJobStarves) {
  Have("AAAABBBBCCDD");
  RandomStream random(3, 0);
  std::map<const v1::JobRecord*, int64_t> work;
  std::map<const v1::JobRecord*, int> came;
  int64_t busy_while_wanted = 0;
  int64_t rounds_wanted = 0;
  int longest_stay = 0;
  for (int round = 0; round < 3000 || !jobs_.empty(); ++round) {
    ASSERT_LT(round, 4000);
    if (round < 3000 && random.Below(8) == 0) {
      const uint32_t fewest = random.Below(10) == 0 ? 8 : 1 + random.Below(3);
      const v1::JobRecord& record =
          Queue({absl::StrCat("workers={min: ", fewest, ", max: ", fewest + random.Below(3), "}"),
                 absl::StrCat("project=p", random.Below(3)),
                 absl::StrCat("priority=", int{random.Below(10) == 0})});
      work[&record] = fewest * (5 + random.Below(55));
      came[&record] = round;
    }
    FinishSaving();
    Round();
    Round();
    std::set<std::string> taken;
    bool small_one_waits = false;
    for (const v1::JobRecord* record : jobs_) {
      const Demand demand(*record);
      small_one_waits |= record->members().empty() && demand.fewest() == 1;
      if (record->members().empty()) continue;
      ASSERT_GE(record->members_size(), demand.fewest());
      ASSERT_LE(record->members_size(), demand.most());
      for (const v1::Member& member : record->members())
        ASSERT_TRUE(taken.insert(member.node().id()).second);
      work[record] -= record->members_size();
      longest_stay = std::max(longest_stay, round - came[record]);
    }
    rounds_wanted += int64_t{small_one_waits};
    busy_while_wanted += small_one_waits ? std::ssize(taken) : 0;
    std::erase_if(jobs_, [&](const v1::JobRecord* record) { return work[record] <= 0; });
  }
  EXPECT_GT(rounds_wanted, 100);
  EXPECT_GT(static_cast<double>(busy_while_wanted) / static_cast<double>(12 * rounds_wanted), 0.97);
  EXPECT_LT(longest_stay, 700);
}

}  // namespace
}  // namespace lockstep::coordinator

#include "coordinator/policy.h"

#include "job/testing.h"

namespace lockstep::coordinator {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;

// Each verdict as "workers+servers why".
std::vector<std::string> Verdicts(const std::vector<std::vector<std::string>>& jobs,
                                  Capacity capacity) {
  std::vector<v1::JobSpec> specs;
  specs.reserve(jobs.size());
  std::vector<const v1::JobSpec*> queue;
  for (std::vector<std::string> settings : jobs) {
    settings.insert(settings.begin(), "shard_size=16");
    queue.push_back(&specs.emplace_back(job::SmallJob(settings)));
  }
  std::vector<std::string> lines;
  for (const Verdict& verdict : Schedule(queue, capacity)) {
    lines.push_back(absl::StrCat(verdict.workers, "+", verdict.servers, " ", verdict.why));
  }
  return lines;
}

TEST(Schedule, GivesAServerOnlyToThoseWhoNeedOrAskForOne) {
  EXPECT_THAT(Verdicts({{}, {"sync=parameter_server"}, {"workers=3"}}, {4, 4, 1}),
              ElementsAre("1+0 ", "1+1 ", "2+1 "));
}

TEST(Schedule, UsesNoMoreWorkersThanShardsAndSaysSo) {
  EXPECT_THAT(Verdicts({{"workers.min=9"}}, {5, 5, 1}),
              ElementsAre(StartsWith("4+1 a batch has 4")));
}

TEST(Schedule, StartsAJobWholeOrNotAtAllAndKeepsItsTurn) {
  EXPECT_THAT(Verdicts({{"workers.min=2"}, {"workers.min=2"}, {}}, {3, 3, 1}),
              ElementsAre("2+1 ", "0+0 2 idle workers", "0+0 an earlier job to start"));
}

TEST(Schedule, PassesOverJobsThatTheClusterCannotRun) {
  EXPECT_THAT(
      Verdicts({{"workers.min=3"}, {"workers.min=2"}, {"workers=2"}}, {2, 2, 0}),
      ElementsAre("0+0 3 workers; the cluster has 2", "0+0 1 parameter server; the cluster has 0",
                  StartsWith("1+0 more workers would need 1 parameter server")));
}

}  // namespace
}  // namespace lockstep::coordinator

#include "cli/local/launcher.h"

#include "base/testing.h"

namespace lockstep::cli {
namespace {

TEST(FirstSlurmHost, ReadsEveryFormOfList) {
  for (const auto& [list, first] : {std::pair{"one", "one"},
                                    {"a1,b2", "a1"},
                                    {"gpu[07-09,12],cpu1", "gpu07"},
                                    {"r[1,3]n[01-04].site", "r1n01.site"},
                                    {"x[", "x"},
                                    {"", ""}}) {
    EXPECT_EQ(FirstSlurmHost(list), first);
  }
}

class FindRankTest : public testing::Test {
 protected:
  static absl::StatusOr<std::optional<Rank>> With(
      const std::map<std::string, std::string>& variables, const RankFlags& flags = {}) {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    absl::StatusOr<std::optional<Rank>> rank = FindRank(flags);
    for (const auto& [name, value] : variables) unsetenv(name.c_str());
    return rank;
  }
};

TEST_F(FindRankTest, TakesABatchScriptForAlone) {
  EXPECT_FALSE(Must(With({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}})));
}

TEST_F(FindRankTest, PrefersFlagsToVariablesAndThoseToSlurms) {
  std::map<std::string, std::string> variables = {{"SLURM_PROCID", "3"},
                                                  {"SLURM_STEP_NUM_TASKS", "4"},
                                                  {"SLURM_STEP_NODELIST", "n[1-2]"},
                                                  {"SLURM_JOB_ID", "5"},
                                                  {"SLURM_STEP_TASKS_PER_NODE", "2(x2)"}};
  EXPECT_EQ(Must(With(variables))->rendezvous.ToString(), "n1:20035");
  variables.insert(
      {{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "m"}, {"MASTER_PORT", "9"}});
  EXPECT_EQ(Must(With(variables))->rendezvous.ToString(), "m:9");
  EXPECT_EQ(Must(With(variables))->number, 1);
  const Rank flagged = *Must(With(variables, {6, 8, "tcp://f:7"}));
  EXPECT_EQ(absl::StrCat(flagged.number, "/", flagged.count, flagged.rendezvous.ToString()),
            "6/8f:7");
}

TEST_F(FindRankTest, SaysWhatIsMissing) {
  EXPECT_THAT(With({{"WORLD_SIZE", "two"}}), FailsWith("WORLD_SIZE: expected a whole number"));
  EXPECT_THAT(With({{"WORLD_SIZE", "2"}}), FailsWith("from 0 to 1"));
  EXPECT_THAT(With({}, {0, 2}), FailsWith("need --dist-url"));
  EXPECT_THAT(With({}, {0}), FailsWith("need --world-size"));
}

}  // namespace
}  // namespace lockstep::cli

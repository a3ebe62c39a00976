#include "job/sweep.h"

#include <cmath>

#include "base/testing.h"

namespace lockstep::job {
namespace {

using ::testing::ElementsAre;

absl::StatusOr<Sweep> Read(const std::string& text) {
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Create());
  RETURN_IF_ERROR(WriteFileAtomically(folder.path() / "sweep.yaml", "job: job.yaml\n" + text));
  return Sweep::Load(folder.path() / "sweep.yaml");
}

TEST(Sweep, AGridHasEveryCombinationOfAnyValues) {
  const Sweep sweep =
      Must(Read("parameters:\n  seed: [1, 2]\n  optimizer: [adam, {lr: 1e-3}]\n  name: 'a: b'"));
  ASSERT_EQ(sweep.trials.size(), 4);
  EXPECT_THAT(sweep.trials[0], ElementsAre("seed=1", "optimizer=adam", "name=\"a: b\""));
  EXPECT_THAT(sweep.trials[3], ElementsAre("seed=2", "optimizer={lr: 1e-3}", "name=\"a: b\""));
}

TEST(Sweep, RandomTrialsFollowTheSeedAndTheirDistributions) {
  const std::string text =
      "method: random\ntrials: 900\nparameters: {a: {log_uniform: [1e-3, 1]}, b: {integer: [-1, "
      "1]}}";
  const Sweep sweep = Must(Read(text));
  EXPECT_EQ(sweep.trials, Must(Read(text)).trials);
  EXPECT_NE(sweep.trials, Must(Read(text + "\nseed: 1")).trials);
  std::map<std::pair<double, std::string>, int> counts;
  for (const auto& trial : sweep.trials)
    ++counts[{std::floor(std::log10(std::stod(trial[0].substr(2)))), trial[1]}];
  EXPECT_EQ(counts.size(), 9);
  for (const auto& [cell, count] : counts) EXPECT_NEAR(count, 100, 35);
}

TEST(Sweep, NamesTheLineOfWhatIsWrong) {
  EXPECT_THAT(Read("parameters:\n  a: {uniform: [0, 1]}"),
              FailsWith("sweep.yaml:3: parameters.0: a: is a range"));
  EXPECT_THAT(Read("parameters:\n  a: [1]\n  a: [2]"),
              FailsWith("sweep.yaml:4: parameters.a: is given twice"));
  EXPECT_THAT(Read("method: random\nparameters: {a: {log_uniform: [0, 1]}}"),
              FailsWith("must lie above 0"));
  EXPECT_THAT(Read("parameters: {a: []}"), FailsWith("is required"));
  EXPECT_THAT(
      Read("parameters: {a: &x [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], b: *x, c: *x, d: *x, e: *x}"),
      FailsWith("over 10,000 trials"));
}

TEST(Halving, StopsWhatIsNotAmongTheBestOfItsRung) {
  Halving halving(
      Must(Read("parameters: {a: 1}\nasha: {min_epochs: 2, reduction: 2}")).spec.asha());
  EXPECT_TRUE(halving.Passes(0, 2, 0.5));
  EXPECT_TRUE(halving.Passes(1, 1, 0.1));
  EXPECT_FALSE(halving.Passes(1, 2, 0.4));
  EXPECT_TRUE(halving.Passes(2, 2, 0.45));
  EXPECT_TRUE(halving.Passes(2, 3, 0.1));
  EXPECT_TRUE(halving.Passes(0, 4, 0.6));
  EXPECT_FALSE(halving.Passes(2, 4, 0.55));
}

}  // namespace
}  // namespace lockstep::job

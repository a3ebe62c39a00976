#include "ops/cpu/backend.h"
#include "train/testing.h"

namespace lockstep::train {
namespace {

TrainResult Train(const std::vector<std::string>& settings, const Origin& origin = {},
                  int threads = 1) {
  return TrainWith(*ops::cpu::NewBackend(threads), settings, origin);
}

constexpr auto kPrecisions = std::to_array({"tf32", "bf16", "fp16", "fp8_o1", "fp8_o2", "fp8_o3"});

TEST(Precision, EachIsNearFp32ButNotTheSame) {
  const auto job = [](const std::string& precision) {
    return AwkwardJob({"model.layers.9=relu", "max_steps=1", "loss_scale=256", "optimizer.lr=0.5",
                       "precision=" + precision});
  };
  const TrainResult exact = Train(job("fp32"));
  for (const std::string name : kPrecisions) {
    const double error = UpdateError(Train(job(name)), exact, job(name));
    EXPECT_GT(error, 1e-5) << name;
    EXPECT_LT(error, name.starts_with("fp8") ? 0.5 : name == "bf16" ? 0.2 : 0.05) << name;
  }
}

TEST(Precision, ThreadsAndResumingChangeNoBit) {
  for (const std::string name : kPrecisions) {
    SCOPED_TRACE(name);
    const std::vector<std::string> job =
        AwkwardJob({"precision=" + name, "optimizer={kind: adamw, no_decay: [1d]}",
                    "checkpoint={every_steps: 1, keep: all}",
                    "loss_scale={init_scale: 1e5, growth_interval: 2}"});
    const TrainResult whole = Train(job);
    ExpectSameResult(Train(job, {}, 3), whole);
    for (const int64_t steps : {2, 5}) {
      ExpectSameResult(Train(job, {Origin::Kind::kOwnCheckpoint, whole.checkpoints.at(steps)}),
                       whole);
    }
  }
}

TEST(LossScaling, AnOverflowChangesNothingButTheScale) {
  const std::vector<std::string> job =
      AwkwardJob({"precision=fp16", "loss_scale=1e12", "optimizer={kind: adamw}"});
  const TrainResult run = Train(job);
  const model::Program model = SetupFor(job).program;
  EXPECT_TRUE(Must(run.weights) ==
              Must(model::FileOf(model, model::InitialState(model, 0),
                                 {{"1.num_batches_tracked", 0}, {"9.num_batches_tracked", 0}})));
  EXPECT_EQ(run.progress.loss_scale().skipped_steps(), 6);
  EXPECT_EQ(run.progress.loss_scale().scale(), 1e12F / 64);
}

// Adam's corrections count updates, so its first one moves each weight by the whole rate.
TEST(LossScaling, TheOptimizerDoesNotCountSkippedSteps) {
  std::vector<std::string> job = {"precision=fp16", "loss_scale=1e8",
                                  "optimizer={kind: adam, lr: 0.01}", "epochs=30"};
  const int64_t skipped = Train(job).progress.loss_scale().skipped_steps();
  ASSERT_GT(skipped, 2);
  job.push_back(absl::StrCat("max_steps=", skipped + 1));
  const model::Program model = SetupFor(job).program;
  const std::vector<float> after = Must(model::StateIn(model, Must(Train(job).weights)));
  EXPECT_NEAR(std::abs(after[0] - model::InitialState(model, 0)[0]), 0.01, 1e-5);
}

TEST(LossScaling, CleanStepsDoubleTheScale) {
  const TrainResult run =
      Train({"precision=fp16", "loss_scale={init_scale: 4, growth_interval: 3}", "epochs=7"});
  EXPECT_EQ(run.progress.loss_scale().scale(), 16);
  EXPECT_EQ(run.progress.loss_scale().clean_steps(), 1);
}

TEST(Fp8, StoresEachLevelInItsFormats) {
  const auto bytes_a_weight = [](const std::string& precision) {
    const std::vector<std::string> job = {"model.layers=[flatten, linear: 2000, linear: 64]",
                                          "batch_size=50", "optimizer.kind=adamw",
                                          "precision=" + precision};
    return static_cast<double>(Train(job).progress.state_bytes()) /
           static_cast<double>(SetupFor(job).program.parameter_count());
  };
  // The weight, two shards' gradients and two moments.
  EXPECT_NEAR(bytes_a_weight("fp32"), 4 + 2 * 4 + 4 + 4, 0.1);
  EXPECT_NEAR(bytes_a_weight("fp8_o1"), 2 + 2 * 1 + 4 + 4, 0.5);
  EXPECT_NEAR(bytes_a_weight("fp8_o2"), 2 + 2 * 1 + 1 + 2, 0.5);
  EXPECT_NEAR(bytes_a_weight("fp8_o3"), 1 + 2 + 2 * 1 + 1 + 2, 0.5);
}

}  // namespace
}  // namespace lockstep::train

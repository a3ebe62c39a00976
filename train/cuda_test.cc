#include "ops/cuda/testing.h"
#include "ops/reference/backend.h"
#include "train/testing.h"

namespace lockstep::train {
namespace {

using ops::cuda::Products;

struct Subject {
  const char* name;
  bool emulator;
  Products products;
  int device = 0;
};

void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

class TrainOnGpu : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    const absl::Status status = Load(1).status();
    if (absl::IsUnavailable(status)) GTEST_SKIP() << status.message();
  }

  static ops::cuda::BackendOrError Load(int branches) {
    return ops::cuda::LoadForTest(GetParam().emulator,
                                  {GetParam().device, branches, GetParam().products});
  }

  static TrainResult With(int branches, const std::vector<std::string>& settings) {
    return TrainWith(*Must(Load(branches)), settings);
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, TrainOnGpu,
                         testing::Values(Subject{"Gpu", false, Products::kByShape},
                                         Subject{"GpuLibraries", false, Products::kLibraries},
                                         Subject{"Emulator", true, Products::kByShape},
                                         Subject{"OldEmulatorLibraries", true, Products::kLibraries,
                                                 ops::cuda::kOldEmulator}),
                         testing::PrintToStringParamName());

// Shards large enough for split sums, and for kernels that overlap in time.
std::vector<std::string> BusyJob() {
  constexpr char kLayers[] =
      "model.layers=[conv2d: {out_channels: 32, kernel_size: 3}, relu,"
      " conv2d: {out_channels: 48, kernel_size: 3}, batch_norm, relu, max_pool2d: 2,"
      " conv2d: {out_channels: 64, kernel_size: 3}, relu, dropout: 0.25, flatten,"
      " linear: 100, relu, linear: 10]";
  return {kLayers, "data.synthetic={shape: [3, 28, 28], classes: 10, samples: 2000}",
          "batch_size=300", "epochs=2", "optimizer={kind: adamw, lr: 1e-3}"};
}

// Without BatchNorm over a few samples, which would magnify every rounding.
std::vector<std::string> SmoothJob(const std::string& precision) {
  return AwkwardJob(
      {"model.layers.9=relu", "max_steps=2", "loss_scale=256", "precision=" + precision});
}

TEST_P(TrainOnGpu, FollowsTheReference) {
  const TrainResult plain = TrainWith(*ops::reference::NewBackend(), AwkwardJob());
  const TrainResult gpu = With(8, AwkwardJob());
  EXPECT_LT(UpdateError(gpu, plain, AwkwardJob()), 1e-3);
  EXPECT_NEAR(gpu.progress.eval().loss(), plain.progress.eval().loss(), 1e-3);
}

// One rounding that falls the other way can switch a ReLU or a maximum, in a batch this small.
TEST_P(TrainOnGpu, FollowsTheReferenceInEveryPrecision) {
  for (const auto& [precision, tolerance] : {std::pair{"tf32", 0.1},
                                             {"fp16", 0.1},
                                             {"bf16", 0.15},
                                             {"fp8_o1", 0.25},
                                             {"fp8_o3", 0.25}}) {
    const std::vector<std::string> job = SmoothJob(precision);
    EXPECT_LT(UpdateError(With(8, job), TrainWith(*ops::reference::NewBackend(), job), job),
              tolerance)
        << precision;
  }
}

TEST_P(TrainOnGpu, GivesTheSameBitsOnAnyNumberOfBranchesAndEveryTime) {
  std::vector jobs = {AwkwardJob({"epochs=1"}), SmoothJob("bf16"),
                      AwkwardJob({"epochs=1", "precision=fp16", "loss_scale=1e5",
                                  "optimizer={kind: adamw, clip_norm: 1}"})};
  if (!GetParam().emulator) jobs.push_back(BusyJob());
  for (const std::vector<std::string>& job : jobs) {
    const TrainResult one = With(1, job);
    for (const int branches :
         GetParam().emulator ? std::vector{3, 8} : std::vector{1, 2, 3, 8, 8, 16}) {
      SCOPED_TRACE(branches);
      ExpectSameResult(With(branches, job), one);
    }
  }
}

TEST_P(TrainOnGpu, TrainsAResNet) {
  for (const char* precision : {"precision=fp32", "precision=bf16"}) {
    const std::vector<std::string> job = {
        "model={arch: resnet18}", "data.synthetic={shape: [3, 33, 33], classes: 4, samples: 5}",
        "batch_size=5", precision};
    // The libraries' emulator is the reference itself, and its loops take long.
    if (GetParam().emulator &&
        (GetParam().products == Products::kLibraries || precision == std::string("precision=fp32")))
      continue;
    EXPECT_NEAR(With(2, job).progress.train_loss(),
                TrainWith(*ops::reference::NewBackend(), job).progress.train_loss(), 0.05)
        << precision;
  }
}

TEST_P(TrainOnGpu, TracingChangesNoBit) {
  const std::vector<std::string> job = AwkwardJob({"epochs=1"});
  const auto backend = Must(Load(3));
  TestWorker worker(*backend, job);
  const TrainResult traced = worker.Run({.trace = v1::TraceOrder()});
  ExpectSameResult(traced, With(3, job));
  EXPECT_THAT(traced.trace, testing::HasSubstr("GPU stream"));
}

TEST_P(TrainOnGpu, SaysWhichShardSizeWouldFit) {
  const TrainResult failed =
      With(1, {"model={arch: resnet152}",
               "data.synthetic={shape: [3, 224, 224], classes: 4, samples: 2048}",
               "batch_size=2048", "shard_size=2048"});
  EXPECT_THAT(failed.weights, FailsWith("should fit, though it changes the result"));
}

}  // namespace
}  // namespace lockstep::train

#include "model/safetensors.h"
#include "ops/cuda/loader.h"
#include "ops/reference/backend.h"
#include "train/testing.h"

namespace lockstep::train {
namespace {

using ops::cuda::Products;

class TrainOnGpu : public testing::TestWithParam<Products> {
 protected:
  void SetUp() override {
    const absl::Status status = ops::cuda::LoadBackend(0).status();
    if (absl::IsUnavailable(status)) GTEST_SKIP() << status.message();
  }

  static Transcript With(int branches, const std::vector<std::string>& settings) {
    const auto backend =
        Must(ops::cuda::LoadBackend({.parallel_branches = branches, .products = GetParam()}));
    return TrainWith(*backend, settings);
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, TrainOnGpu,
                         testing::Values(Products::kByShape, Products::kLibraries),
                         [](const testing::TestParamInfo<Products>& products) {
                           return products.param == Products::kByShape ? "ByShape" : "Libraries";
                         });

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

TEST_P(TrainOnGpu, FollowsTheReference) {
  const Transcript gpu = With(8, AwkwardJob());
  const Transcript plain = TrainWith(*ops::reference::NewBackend(), AwkwardJob());
  const std::string gpu_bytes = Must(gpu.weights);
  const std::string plain_bytes = Must(plain.weights);
  const model::StoredTensors got = Must(model::ParseSafetensors(gpu_bytes));
  for (const auto& [name, want] : Must(model::ParseSafetensors(plain_bytes))) {
    if (want.dtype != "F32") continue;
    EXPECT_THAT(Must(model::ToFloats(got.at(name))),
                testing::Pointwise(testing::FloatNear(1e-3F), Must(model::ToFloats(want))))
        << name;
  }
  EXPECT_NEAR(gpu.progress.eval().loss(), plain.progress.eval().loss(), 1e-3);
}

TEST_P(TrainOnGpu, GivesTheSameBitsOnAnyNumberOfBranchesAndEveryTime) {
  for (const std::vector<std::string>& job : {AwkwardJob(), BusyJob()}) {
    const Transcript one = With(1, job);
    for (const int branches : {1, 2, 3, 8, 8, 16}) {
      const Transcript many = With(branches, job);
      EXPECT_TRUE(Must(many.weights) == Must(one.weights)) << branches << " branches";
      EXPECT_EQ(many.progress.eval().loss(), one.progress.eval().loss());
    }
  }
}

}  // namespace
}  // namespace lockstep::train

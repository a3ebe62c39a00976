#include "job/shard_size.h"

#include "job/testing.h"

namespace lockstep::job {
namespace {

int32_t OnGpu(std::vector<std::string> settings) {
  settings.insert(settings.begin(), {"device=cuda", "batch_size=512"});
  return SmallJob(settings).shard_size();
}

TEST(ShardSize, GrowsOnlyForAGpuThatIsAskedFor) {
  EXPECT_EQ(OnGpu({}), 128);
  EXPECT_EQ(OnGpu({"device=CUDA:1"}), 128);
  EXPECT_EQ(OnGpu({"device=auto"}), 32);
  EXPECT_EQ(OnGpu({"device=cpu"}), 32);
  EXPECT_EQ(OnGpu({"shard_size=7"}), 7);
}

TEST(ShardSize, CutsEvenlyWhateverTheWorkers) {
  EXPECT_EQ(OnGpu({"batch_size=130"}), 65);
  EXPECT_EQ(OnGpu({"workers=16"}), 128);
}

TEST(ShardSize, ShrinksForLargeImages) {
  EXPECT_EQ(OnGpu({"data.synthetic.shape=[3,224,224]"}), 128);
  EXPECT_EQ(OnGpu({"data.synthetic.shape=[3,224,448]"}), 64);
  EXPECT_EQ(OnGpu({"data.transforms=[resize: 1024]"}), 32);
  EXPECT_EQ(OnGpu({"data.transforms=[resize: 1024, center_crop: 224]"}), 128);
}

TEST(ShardSize, CountsTokens) {
  const auto size = [](const std::string& device, const std::string& precision, int width = 768) {
    v1::JobSpec spec = SmallJob({"device=" + device, "precision=" + precision, "batch_size=64"});
    v1::Transformer& model = *spec.mutable_model()->mutable_transformer();
    model.set_num_hidden_layers(12);
    model.set_hidden_size(width);
    model.set_intermediate_size(4 * width);
    return TextShardSize(spec, 256, 256);
  };
  EXPECT_EQ(size("auto", "bf16"), 2);
  EXPECT_EQ(size("cuda", "tf32"), 4);
  EXPECT_EQ(size("cuda", "bf16"), 32);
  EXPECT_EQ(size("cuda", "fp8_o1"), 32);
  EXPECT_EQ(size("cuda", "bf16", 12288), 8);
}

TEST(ShardSize, TellsAModulesTokensFromItsMasks) {
  const v1::JobSpec spec = SmallJob({"device=cuda", "precision=bf16", "batch_size=512"});
  constexpr int64_t kPixels = int64_t{224} * 224;
  EXPECT_EQ(RecordShardSize(spec, 1024, 0), 8);
  EXPECT_EQ(RecordShardSize(spec, kPixels, 3 * kPixels), 128);
  EXPECT_EQ(RecordShardSize(spec, 1, 6 * kPixels), 64);
}

}  // namespace
}  // namespace lockstep::job

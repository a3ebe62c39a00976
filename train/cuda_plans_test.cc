// Asks the real cuDNN for a deterministic plan for each convolution and attention of whole models,
// and has the real NVRTC compile a sample of their generated kernels, for GPUs that are only
// described.

#include <dlfcn.h>

#include <map>
#include <set>

#include <absl/base/no_destructor.h>
#include <absl/strings/substitute.h>

#include "job/testing.h"
#include "model/tasks/tasks.h"
#include "ops/cuda/fusion/generator.h"
#include "ops/cuda/libraries/nccl.h"
#include "ops/defs/attention.h"
#include "ops/reference/backend.h"
#include "train/execute/lowering.h"

namespace lockstep::train {
namespace {

// From NVIDIA's data sheets, and the programming guide's table of compute capabilities.
struct DescribedGpu {
  std::string Json() const {
    return absl::StrCat(
        absl::Substitute(
            R"({"deviceName": "$0", "deviceVer": $1, "multiProcessorCount": $2, "maxSharedMemoryPerBlockOptin": $3, "maxThreadsPerSM": $4, "maxCtasPerSM": $5, "l2CacheSize": $6, "totalGlobalMem": $7,)",
            name, 10 * capability, multiprocessors, shared_kib << 10, threads, blocks,
            cache_mib << 20, memory_gib << 30),
        R"("maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "warpSize": 32,
           "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxThreadsPerBlock": 1024,
           "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024, "supportCoopLaunch": 1,
           "pciDeviceId": 0, "cudaDeviceId": 0, "isTccDriver": 0, "driverVer": 13000,
           "smCountOrigin": 0, "oversizedSharedMemoryPerBlock": 0, "memoryBusWidth": 5120})");
  }

  const char* name;
  int capability;
  int multiprocessors;
  int shared_kib;
  int threads;
  int blocks;
  int cache_mib;
  int64_t memory_gib;
};

void PrintTo(const DescribedGpu& gpu, std::ostream* out) { *out << gpu.name; }

class PlansFor : public testing::TestWithParam<DescribedGpu> {
 protected:
  void SetUp() override { ASSERT_NE(dlopen(DRIVER_STUB, RTLD_NOW), nullptr) << dlerror(); }

  // By operator, how many of a training shard's nodes have an engine of cuDNN's, or a generated
  // kernel.
  std::map<std::string_view, int> Plan(const std::string& job, const std::string& precision,
                                       const ops::Shape& image = {}) {
    const v1::JobSpec spec =
        Must(job::JobFile::Parse(job, "job.yaml", {"precision=" + precision})).spec();
    const model::Program program = Must(model::ProgramFor(spec, image, 1000));
    const graph::Graph graph =
        Must(Lowering::ForGpu(BaseTypes(program.tensors().size(), ops::DType::kBf16))
                 .ShardGraph(spec, program, model::Mode::kTrain,
                             program.task().ExampleShard(spec.shard_size())));
    std::map<std::string_view, int> counts;
    for (const graph::Node& node : graph.nodes()) {
      if (graph.IsView(node)) continue;
      counts[node.op.name()] += static_cast<int>(HasPlan(node.op, graph.signature(node)));
    }
    return counts;
  }

  // NVRTC is slow, and a model's chains differ mostly in their sizes. So it gets one chain of each
  // form for the H100, and one chain for each other GPU.
  static bool IsSampled(const ops::Fused& fused) {
    static absl::NoDestructor<std::set<std::string>> seen;
    std::string form = GetParam().name;
    for (const ops::Fused::Link& link : fused.chain->links) {
      if (GetParam().capability == 90)
        absl::StrAppend(&form, " ", link.op.name(), static_cast<int>(link.types.outputs[0].dtype));
    }
    return seen->insert(form).second;
  }

  // They remember their plans, and models have problems in common.
  static ops::cuda::Libraries& SharedLibraries() {
    static absl::NoDestructor<std::map<int, ops::cuda::Libraries>> by_capability;
    ops::cuda::Libraries& libraries = (*by_capability)[GetParam().capability];
    libraries.described_gpu = GetParam().Json();
    return libraries;
  }

  bool HasPlan(const ops::Op& op, const ops::Signature& types) {
    if (op.Is<ops::Fused>() && !IsSampled(*op.As<ops::Fused>())) return true;
    const ops::cuda::Built kernel = ops::cuda::Build(
        op, types,
        {GetParam().capability, ops::cuda::Products::kByShape, libraries_, generator_, *memory_});
    EXPECT_OK(kernel.status()) << op.name() << " of " << ops::ToString(types.inputs[0].shape);
    return kernel.ok() && (!kernel->engines().empty() || op.Is<ops::Fused>());
  }

  std::map<std::string_view, int> PlanImages(const std::string& arch,
                                             const std::string& precision = "bf16") {
    return Plan("{model: {arch: " + arch +
                    "}, batch_size: 128, shard_size: 128, data: {synthetic: {shape: [3, 224, 224], "
                    "classes: 1000}}}",
                precision, {224, 224, 3});
  }

  std::map<std::string_view, int> PlanText(const std::string& transformer,
                                           const std::string& more = "",
                                           const std::string& task = "causal_lm") {
    return Plan(
        absl::Substitute("{task: $2, batch_size: 8, shard_size: 8, data: {path: text.txt, "
                         "max_length: 1024}, model: {$1 transformer: {$0, num_hidden_layers: 2, "
                         "max_position_embeddings: 1024, norm_eps: 1e-5}}}",
                         transformer, more, task),
        "bf16");
  }

  // Blackwell's deterministic gradient has none.
  static bool HasDropout() { return GetParam().capability != 100; }

 private:
  ops::cuda::Libraries& libraries_ = SharedLibraries();
  ops::cuda::Generator generator_;
  std::unique_ptr<ops::Backend> memory_ = ops::reference::NewBackend();
};

// Which attention cuDNN has depends on the generation.
class TextPlansFor : public PlansFor {};

constexpr DescribedGpu kH100 = {"H100", 90, 132, 227, 2048, 32, 50, 80};
constexpr DescribedGpu kA100 = {"A100", 80, 108, 163, 2048, 32, 40, 80};
constexpr DescribedGpu kB200 = {"B200", 100, 148, 227, 2048, 32, 126, 180};
constexpr DescribedGpu kRtx5090 = {"RTX5090", 120, 170, 99, 1536, 24, 96, 32};

INSTANTIATE_TEST_SUITE_P(Cuda, PlansFor, testing::Values(kH100, kA100),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, TextPlansFor, testing::Values(kH100, kA100, kB200, kRtx5090),
                         testing::PrintToStringParamName());

TEST_P(PlansFor, ResNet50) {
  for (const char* precision : {"bf16", "tf32"}) {
    auto counts = PlanImages("resnet50", precision);
    EXPECT_EQ(counts["conv2d"], 53);
    EXPECT_EQ(counts["conv2d_input_grad"], 52);
    EXPECT_EQ(counts["conv2d_weight_grad"], 53);
    // BatchNorm has taken the residual sums, and chains their gradients.
    EXPECT_FALSE(counts.contains("relu"));
    EXPECT_GE(counts["fused"], 15);
  }
  EXPECT_GT(PlanImages("resnet50", "fp32")["conv2d"], 40);
}

// The sixteen depthwise convolutions are our own.
TEST_P(PlansFor, EfficientNetB0) {
  EXPECT_EQ(PlanImages("efficientnet_b0")["conv2d_weight_grad"], 81 - 16);
}

TEST_P(PlansFor, SmallConvolutionsInEveryNarrowType) {
  constexpr char kJob[] =
      R"({batch_size: 64, shard_size: 32, data: {synthetic: {shape: [1, 28, 28], classes: 10}}, model: {layers: [
      conv2d: {out_channels: 20, kernel_size: 5}, conv2d: {out_channels: 32, kernel_size: 3}, conv2d: {out_channels: 64, kernel_size: 3},
      conv2d: {out_channels: 21, kernel_size: 2, stride: 3, dilation: 2}, conv2d: {out_channels: 6, kernel_size: 3, groups: 3}, flatten, linear: 1000]}})";
  for (const char* precision : {"bf16", "fp16"})
    EXPECT_EQ(Plan(kJob, precision, {28, 28, 1})["conv2d_weight_grad"], 5);
}

TEST_P(PlansFor, VitB16) {
  auto counts = PlanImages("vit_b_16");
  EXPECT_EQ(counts["attention"], 12);
  EXPECT_EQ(counts["attention_grad"], 12);
  EXPECT_FALSE(counts.contains("layer_norm") || counts.contains("layer_norm_grad") ||
               counts.contains("unary_grad"));
}

TEST_P(TextPlansFor, Gpt2) {
  auto counts = PlanText(
      "model_type: gpt2, vocab_size: 50257, hidden_size: 768, intermediate_size: 3072, "
      "num_attention_heads: 12, num_key_value_heads: 12, head_dim: 64, hidden_act: gelu_new, "
      "tie_word_embeddings: true, attention_dropout: 0.1, hidden_dropout: 0.1");
  EXPECT_EQ(counts["attention_grad"], HasDropout() ? 2 : 0);
  EXPECT_FALSE(counts.contains("dropout"));
}

TEST_P(TextPlansFor, LlamaWithLora) {
  auto counts = PlanText(
      "model_type: llama, vocab_size: 128256, hidden_size: 2048, intermediate_size: 8192, "
      "num_attention_heads: 32, num_key_value_heads: 8, head_dim: 64, hidden_act: silu, "
      "rope_theta: 5e5, sliding_window: 256, layers_with_window: [1]",
      "lora: {r: 8},");
  EXPECT_EQ(counts["attention"], 2);
  EXPECT_EQ(counts["attention_grad"], 2);
}

TEST_P(PlansFor, Bert) {
  auto counts = PlanText(
      "model_type: bert, vocab_size: 30522, hidden_size: 768, intermediate_size: 3072, "
      "num_attention_heads: 12, num_key_value_heads: 12, head_dim: 64, hidden_act: gelu, "
      "type_vocab_size: 2, "
      "attention_dropout: 0.1",
      "", "classification");
  EXPECT_EQ(counts["attention_grad"], HasDropout() ? 2 : 0);
}

// As captured modules have it.
TEST_P(PlansFor, AttentionWithAMask) {
  for (const auto& [dtype, width] : {std::pair{ops::DType::kBf16, 8}, {ops::DType::kF16, 80}}) {
    ops::Types inputs = {{{4, 77, 6, width}, dtype},
                         {{4, 141, 2, width}, dtype},
                         {{4, 141, 2, width}, dtype},
                         {{4, 1, 77, 141}, dtype}};
    const ops::Signature forward = Must(ops::Op(ops::Attention{}).SignatureFor(inputs));
    EXPECT_TRUE(HasPlan(ops::Attention{}, forward));
    inputs.insert(inputs.begin(), forward.outputs[0]);
    const ops::Op gradient = ops::AttentionGrad{{}, false};
    EXPECT_TRUE(HasPlan(gradient, Must(gradient.SignatureFor(inputs))));
  }
}

TEST(Nccl, IsFoundWithAllItsFunctions) {
  int version = 0;
  ASSERT_EQ(Must(ops::cuda::LoadNccl()).get_version(&version), ncclSuccess);
  EXPECT_GE(version, 21400);
}

}  // namespace
}  // namespace lockstep::train
